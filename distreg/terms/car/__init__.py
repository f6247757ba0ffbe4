"""Effects that are alike in neighbouring regions: ``car(region, W)``."""
