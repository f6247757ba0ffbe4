"""The exact sampler. `engine` runs it, `sampler` lists one sweep, `blocked` is the main move."""
