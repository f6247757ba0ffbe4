"""The engines: a model in, draws out."""

from distreg.inference.choose import METHODS, infer
from distreg.inference.memory import check_memory
from distreg.inference.nuts import hint_at_mode
from distreg.inference.pilot import settle, sketch
from distreg.inference.run import Run

__all__ = ["METHODS", "Run", "check_memory", "hint_at_mode", "infer", "settle", "sketch"]
