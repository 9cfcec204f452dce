"""The report of a `Planting`."""
