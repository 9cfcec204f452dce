"""The parts of a sweep: its config, its grid of cells, and its dry run."""
