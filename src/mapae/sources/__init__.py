"""Tool sources: Python functions, OpenAPI services, MCP servers, A2A agents and screens."""
