"""Effects that vary by group: ``(1 + x | g)``."""
