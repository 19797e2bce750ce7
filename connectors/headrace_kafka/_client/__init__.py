"""Every use of aiokafka's private API."""
