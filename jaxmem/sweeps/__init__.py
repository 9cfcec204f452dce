"""The parts of a sweep: its config, its grid of cells, its dry run, and the lines of its table."""
