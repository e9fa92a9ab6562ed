"""The browser manager and the HTTP API."""
