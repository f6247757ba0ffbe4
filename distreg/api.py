"""The entry points: `fit`, `Model` and `load`."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from distreg.design import Design
from distreg.errors import DataWarning, InferenceWarning, OptionError, check_choice, warn
from distreg.families import Family
from distreg.inference import (
    METHODS,
    Run,
    adapt,
    at_best_mode,
    check_memory,
    hint_at_mode,
    infer,
    settle,
    sketch,
)
from distreg.model.adequacy import Verdict, complaints, with_verdicts
from distreg.model.adequacy.growth import Pilot, grow
from distreg.model.defaults import Choices, Defaults, learn_defaults
from distreg.model.observed import Observed
from distreg.model.posterior import Posterior
from distreg.model.pymc_model import vague_hint, write
from distreg.model.specification import Specification
from distreg.results import Fit, storage
from distreg.results.intervals import Seed, check_count, check_flag, generator
from distreg.results.tree import row_labels


class Model(Specification):
    """A distributional regression, to inspect before fitting it.

    Parameters
    ----------
    formula : str
        One part for each parameter that varies, such as ``"y ~ s(x) + (1 | g), sigma ~ w"``.
    data : DataFrame
        Of pandas, Polars or Dask, or an Arrow table. It is never changed. Rows with a missing
        value in a column that is used are dropped.
    family : str or Family, default "gaussian"
        The distribution of the response.
    priors : dict, optional
        From names in the summary to a `Prior`, or to a number that fixes the quantity. Those of
        other parameters than the first are nested: ``{"x": ..., "sigma": {"w": ...}}``.
    structures : dict, optional
        The graphs and matrices that the formula names, as W in ``car(region, W)`` or A in
        ``(1 | gr(species, cov=A))``. They are matched to the data by label. A graph is a DataFrame
        of two columns with one edge a row, a dict of neighbours, or a square DataFrame with
        labels. A matrix is a square DataFrame with labels, or ``(sparse matrix, labels)``.

    Attributes
    ----------
    priors : DataFrame
        Every prior in force, defaults too, and the scale that each acts on.
    nobs : int
        The number of rows used.
    """

    _hint_of = staticmethod(hint_at_mode)

    def _settle(
        self, observed: Observed, choices: Choices, defaults: Defaults
    ) -> tuple[Design, Posterior, list[Verdict]]:
        if observed.design.nonlinear.trees:
            observed = at_best_mode(observed, choices)
            defaults = learn_defaults(observed, choices)
        adapted, posterior = adapt(observed, choices, defaults)

        def settled(model: Observed, choices: Choices, defaults: Defaults) -> Posterior:
            return posterior if model is adapted else settle(model, choices, defaults)

        return grow(Pilot(settled, sketch), adapted, choices, defaults)

    def fit(
        self,
        *,
        method: str = "auto",
        draws: int = 1000,
        chains: int = 4,
        seed: Seed = None,
        progress: bool = True,
    ) -> Fit:
        """Draw from the posterior. The arguments are those of `distreg.fit`."""
        check_choice("method", method, METHODS)
        check_count("draws", draws)
        check_count("chains", chains)
        check_flag("progress", progress)
        check_memory(self._first_parts, draws, chains)  # before the pilot fits take any time
        run = Run(self.posterior, self.variables, draws, chains, generator(seed), progress)
        result = infer(run, method)
        if result.problems:
            warn(" ".join(result.problems), InferenceWarning)
        verdicts = self.examine(result)
        if misfits := complaints(verdicts):
            warn(" ".join(misfits), DataWarning)
        return Fit(self, with_verdicts(result, verdicts))

    def to_pymc(self) -> Any:
        """Return the model as a plain ``pm.Model``, to sample or to extend.

        Its variables are those of ``fit.idata``. The free ones, whose names hold ``_raw``, are
        rescaled so that NUTS samples them easily.
        """
        return write(self.posterior, self.variables, self.hint, row_labels(self)).model

    def prior_predictive(self, draws: int = 500, *, seed: Seed = None) -> Any:
        """Draw the parameters and the response from the priors alone.

        Parameters
        ----------
        draws : int, default 500
        seed : int or Generator, optional

        Returns
        -------
        xarray.DataTree
            With the groups ``prior``, ``prior_predictive`` and ``observed_data``.

        Raises
        ------
        OptionError
            If a prior is improper.
        """
        import pymc as pm

        check_count("draws", draws)
        hint = vague_hint(self.posterior)
        model = write(self.posterior, self.variables, hint, row_labels(self)).model
        improper = pm.Flat.rv_type, pm.HalfFlat.rv_type
        if any(isinstance(variable.owner.op, improper) for variable in model.free_RVs):
            flat = self.priors.index[self.priors["prior"].str.match(r"(Half)?Flat\(")]
            listed = ", ".join(f"{term!r} in {parameter}" for parameter, term in flat)
            raise OptionError(
                f"Nothing can be drawn from the Flat or HalfFlat prior of {listed}, which is "
                "improper. Give a proper prior, such as a wide Normal, or leave the default."
            )
        names = [variable.name for variable in (*model.deterministics, *model.observed_RVs)]
        with np.errstate(all="ignore"):
            return pm.sample_prior_predictive(
                draws,
                model=model,
                var_names=names,
                random_seed=generator(seed),
                compile_kwargs={"mode": "FAST_COMPILE"},
            )


def fit(
    formula: str,
    data: Any,
    family: str | Family = "gaussian",
    *,
    priors: Mapping[str, Any] | None = None,
    structures: Mapping[str, Any] | None = None,
    method: str = "auto",
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
    progress: bool = True,
) -> Fit:
    """Fit a Bayesian distributional regression.

    Parameters
    ----------
    formula, data, family, priors, structures
        As for `Model`.
    method : {"auto", "mcmc", "laplace", "nuts"}, default "auto"
        ``"mcmc"`` is the best exact sampler for the model, ``"laplace"`` a fast approximation that
        checks itself, and ``"nuts"`` the slow reference. ``"auto"`` is ``"mcmc"``, but above 20,000
        rows it is ``"laplace"`` if that passes its check.
    draws : int, default 1000
        Draws kept from each chain.
    chains : int, default 4
    seed : int or Generator, optional
        The same seed gives the same draws.
    progress : bool, default True
        Whether to show progress bars.

    Returns
    -------
    Fit

    Warns
    -----
    InferenceWarning
        If the draws cannot be trusted.
    DataWarning
        If rows were dropped, a smooth's `k` is too small, or its residuals are serially
        correlated.

    Examples
    --------
    >>> import distreg
    >>> engel = distreg.datasets.load("engel")
    >>> fit = distreg.fit("share ~ s(income), phi ~ log(income)", engel, "beta", seed=1)
    >>> fit.method, fit.nobs
    ('mcmc', 235)
    """
    model = Model(formula, data, family, priors=priors, structures=structures)
    return model.fit(method=method, draws=draws, chains=chains, seed=seed, progress=progress)


def load(path: str | os.PathLike[str], *, family: Any = None) -> Fit:
    """Read a fit that `Fit.save` wrote. Nothing in the file is run.

    Parameters
    ----------
    path : str or Path
    family : Family or Distribution, optional
        The fit's family, if it is your own and not registered: a file holds only its name.

    Returns
    -------
    Fit

    Raises
    ------
    FileFormatError
        If the file is not a saved fit, is damaged, or comes from a newer version.
    """
    return storage.load(path, Fit, Model, family)
