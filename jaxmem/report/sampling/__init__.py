"""The report of a `SamplingCheck`."""
