"""The `openapi:` source: one tool for each operation of an OpenAPI document."""
