"""Every use of pulsar-client's private API."""
