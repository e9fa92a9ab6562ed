"""Weft's hosts: the MCP server and the command line."""
