"""The report of a `Sweep`."""
