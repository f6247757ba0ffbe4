"""The nested Laplace approximation, from which every engine starts. `nested` has the outline."""
