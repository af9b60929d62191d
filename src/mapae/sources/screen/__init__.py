"""The `screen:` source: a browser or a desktop, operated one action at a time."""
