"""What the commands share: checking their inputs, and running the model over them."""
