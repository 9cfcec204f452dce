"""A researcher's own model: any JAX function from parameters and tokens to logits."""
