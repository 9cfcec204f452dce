"""Files to records to token sequences. Nothing here imports JAX."""
