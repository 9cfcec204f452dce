"""Statistics: pure functions of score arrays, in NumPy and SciPy."""
