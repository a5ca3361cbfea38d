"""The drawing page: its server, and what it works on."""
