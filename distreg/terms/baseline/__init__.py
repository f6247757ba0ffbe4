"""The shape of a Cox model's baseline hazard, and how columns change it."""
