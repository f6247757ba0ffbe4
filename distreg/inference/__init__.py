"""The engines: a model in, draws out."""

from distreg.inference.choose import METHODS, infer
from distreg.inference.nuts import tuned_model
from distreg.inference.pilot import settle, sketch
from distreg.inference.run import Run

__all__ = ["METHODS", "Run", "infer", "settle", "sketch", "tuned_model"]
