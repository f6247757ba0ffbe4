"""The nested Laplace approximation, from which every engine starts."""
