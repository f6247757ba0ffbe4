"""Cross-validation, and the comparison of models and of posteriors."""

from distreg.results.comparison.ranking import compare
from distreg.results.comparison.scores import CrossValidation

__all__ = ["CrossValidation", "compare"]
