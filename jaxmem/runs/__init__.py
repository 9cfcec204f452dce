"""A run as it is stored: its table of scores, its provenance and its folder."""
