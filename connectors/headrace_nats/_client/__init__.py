"""Every use of nats-py's private API."""
