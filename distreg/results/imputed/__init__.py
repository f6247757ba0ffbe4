"""A fit to several imputed tables. Each table's draws go with that table's rows.

- `tables` splits such a fit into those of its tables.
- `stacked` puts their distributions side by side, for any result that is given for each row.
- `methods` has the other ways to answer: by the first table, or by an average over all.
- `fitting`, `scores` and `report` fit, cross-validate and describe it.
"""
