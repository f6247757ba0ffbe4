"""The Laplace engine: check the approximation, and draw from it."""
