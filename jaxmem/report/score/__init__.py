"""The report of `Scores`."""
