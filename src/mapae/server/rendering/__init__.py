"""Text that the console, the chat apps, the APIs and the CLI show to people."""
