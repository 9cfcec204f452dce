"""The report of a `Comparison`."""
