"""The fitted model."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from distreg.model.convergence import convergence
from distreg.model.draws import Draws
from distreg.model.predictions import Predictions
from distreg.model.specification import Specification


class Fit:
    """A model and draws from its posterior."""

    def __init__(self, model: Specification, draws: Draws) -> None:
        self.model, self.draws, self.method, self.nobs = model, draws, draws.method, model.nobs
        self._values = {k: v.reshape(-1, *v.shape[2:]) for k, v in draws.values.items()}

    def summary(self, prob=0.95):
        """Summarise coefficients and scales."""
        shown = [v for v in self.model.variables if v.rows]
        x = np.concatenate([np.atleast_3d(self.draws.values[v.name]) for v in shown], axis=2)
        keys = [(v.parameter, row) for v in shown for row in v.rows]
        table, c = _describe(x.reshape(-1, x.shape[2]), prob), convergence(x)
        table = table.rename(columns={"estimate": "mean"}).assign(ess=c.ess_bulk, r_hat=c.r_hat)
        return table.set_axis(pd.MultiIndex.from_tuples(keys, names=["parameter", "term"]))

    def _chunks(self, new, **options):
        new = self.model.data if new is None else new
        rows = self.model.structure.transform(new, **options)
        return new, rows, Predictions(self.model.structure, self._values, rows, 0).chunks()

    def predict(self, new=None, what="mean", *, scale="response", groups=True, prob=0.95, seed=None):
        """Predict the mean or a parameter."""
        family = self.model.family
        options = {"response": "aux"} if what == "mean" else {"parameters": [what]}
        new, rows, chunks = self._chunks(new, groups=groups, **options)
        out = np.full((len(new), 4), np.nan)
        for at, eta in chunks:
            natural = {p: family.link(p).inverse(e) for p, e in eta.items()}
            if what == "mean":
                aux = {k: getattr(rows.response.take(at), k) for k in ("trials", "lower_bound", "upper_bound")}
                x = family.mean(**natural, **{k: v for k, v in aux.items() if v is not None})
            else:
                x = (eta if scale == "link" else natural)[what]
            out[np.flatnonzero(rows.keep)[at]] = _describe(x, prob)
        return pd.DataFrame(out, new.index, ["estimate", "sd", "lower", "upper"])

    def log_density(self, new=None):
        """Return the log posterior predictive density of each row."""
        new, rows, chunks = self._chunks(new, response="all")
        out = np.full(len(new), np.nan)
        for at, eta in chunks:
            x = self.model.family.kernel(rows.response.take(at)).log_density(list(eta.values()))
            out[np.flatnonzero(rows.keep)[at]] = logsumexp(x, axis=0) - np.log(len(x))
        return pd.Series(out, new.index, name="log_density")


def _describe(x, prob):
    lower, upper = np.quantile(x, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return pd.DataFrame({"estimate": x.mean(0), "sd": x.std(0, ddof=1), "lower": lower, "upper": upper})
