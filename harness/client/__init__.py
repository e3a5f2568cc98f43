"""The Python client. It uses only the HTTP API, and imports nothing of the server."""
