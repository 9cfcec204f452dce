"""The gradient search for a short prompt that generates a target."""
