"""A reader for each kind of table. Each yields rows as it goes, and skips what is not wanted."""
