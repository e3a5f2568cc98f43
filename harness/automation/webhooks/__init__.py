"""Messages from GitHub, Slack and Linear, and to the URLs that callers name."""
