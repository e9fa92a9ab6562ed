"""Weft's hosts: the MCP server, the command line and the browser manager."""
