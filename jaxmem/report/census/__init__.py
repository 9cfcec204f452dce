"""The report of a `Census`."""
