"""A sweep before it runs: its config, its grid of cells, and its plan."""
