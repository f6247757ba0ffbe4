"""Models whose parameters are expressions: their likelihood, and the search for their mode."""
