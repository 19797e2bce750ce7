"""The sinks that come with Headrace. They are found by entry points, as any other is."""
