"""The Laplace engine: `check` the approximation against the exact posterior, and draw from it."""
