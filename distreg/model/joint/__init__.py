"""A model of several responses.

Each response is first a model by itself, on the rows that have it, and its pilot fits settle its
bases and priors. Those are then joined: by a copula between the responses of a row, and by any
group terms that share a tag. In the joint model a parameter's name starts with its response's, as
in ``a:mu``.
"""
