"""The HTTP server. `app.py` builds it, and routes reach the runtime through `UserService`."""
