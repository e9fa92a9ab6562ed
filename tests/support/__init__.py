"""What the tests stand on: scratch projects, an MCP client and stand-ins for model APIs."""
