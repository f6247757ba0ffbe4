"""Questions about one term: its curve, and whether it is zero."""
