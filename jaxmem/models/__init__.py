"""One Flax decoder, a table for each family, and the readers that fill it."""
