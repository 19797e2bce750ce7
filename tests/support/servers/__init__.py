"""The servers that only Headrace's own tests need."""
