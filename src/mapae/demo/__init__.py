"""The demo shop, and the projects that `mapae init` writes."""
