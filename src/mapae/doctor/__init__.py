"""`mapae doctor`: what is wrong with a project, and what mends it."""
