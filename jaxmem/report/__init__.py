"""Results as text, plots and pages. Each kind of result has a package with those modules."""
