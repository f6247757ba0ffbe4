"""Questions that take in the correlation between rows, or between responses."""
