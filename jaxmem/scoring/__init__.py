"""Tokens to probabilities: decodings, the device programs, and their scheduler."""
