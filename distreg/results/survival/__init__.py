"""Times to an event: curves and their summaries, and checks against censored rows."""
