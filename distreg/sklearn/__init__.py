"""Estimators for scikit-learn's pipelines, cross-validation and searches.

They need the extra ``distreg[sklearn]``.
"""

try:
    # The first release that has this function, 1.6, is the oldest that will do.
    from sklearn.utils.validation import validate_data  # noqa: F401
except ImportError as error:
    raise ImportError(
        "distreg.sklearn needs scikit-learn 1.6 or later. Install it with: "
        "pip install 'distreg[sklearn]'"
    ) from error

from distreg.sklearn.classifier import Classifier
from distreg.sklearn.regressor import Regressor

__all__ = ["Classifier", "Regressor"]
