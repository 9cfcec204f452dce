"""Near-verbatim scores: one tree of continuations, and three ways to choose its branches."""
