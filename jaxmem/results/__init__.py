"""The objects that the API returns. Each joins a run to its statistics and plots, without JAX."""
