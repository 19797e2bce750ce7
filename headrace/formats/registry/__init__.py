"""Confluent's schema registry and its wire format."""
