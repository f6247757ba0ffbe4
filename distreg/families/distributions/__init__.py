"""The built-in distributions, and the wrappers that inflate them."""
