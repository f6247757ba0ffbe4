"""Design, family and priors to one posterior, and the draws that come back from it."""
