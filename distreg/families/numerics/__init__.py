"""Special functions, quadrature and root finding, precise far into the tails."""
