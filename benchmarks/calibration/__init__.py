"""Evidence that the posteriors are right. docs/calibration.md has the method and the results."""
