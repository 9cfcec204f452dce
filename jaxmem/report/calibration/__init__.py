"""The report of a `Calibration`."""
