"""The functions behind the commands. JAX is imported only when something has to be scored."""
