"""Tools that the model may call, on MCP servers."""
