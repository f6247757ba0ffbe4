"""Tables of any library, in one process or on Dask workers, and summaries of their rows."""
