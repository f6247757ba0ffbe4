"""The entry points: `fit`, `Model` and `load`."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from distreg.design import Design
from distreg.draws.draws import Draws
from distreg.draws.pooling import kept_per_chain
from distreg.errors import DataWarning, InferenceWarning, OptionError, check_choice, warn
from distreg.families import Family
from distreg.inference import (
    METHODS,
    Run,
    adapt,
    anticipate,
    at_best_mode,
    check_memory,
    hint_at_mode,
    infer,
    mode_by_term,
    settle,
    sketch,
    widened,
)
from distreg.model.adequacy import Verdict, complaints, with_verdicts
from distreg.model.adequacy.growth import Pilot, grow
from distreg.model.defaults import Choices, Defaults, learn_defaults
from distreg.model.joint.posterior import JointPosterior
from distreg.model.joint.specification import JointSpecification
from distreg.model.observed import Observed
from distreg.model.posterior import Posterior
from distreg.model.pymc_model import vague_hint, write
from distreg.model.specification import Specification
from distreg.priors.term import Hint
from distreg.results import Fit, storage
from distreg.results.imputed.fitting import fit_tables
from distreg.results.intervals import Seed, check_count, check_flag, generator
from distreg.results.joint import JointFit
from distreg.results.joint.storage import restored_state as joint_state
from distreg.results.tree import row_labels


class Model(Specification):
    """A distributional regression, to inspect before fitting it.

    Parameters
    ----------
    formula : str
        One part for each parameter that varies, such as ``"y ~ s(x) + (1 | g), sigma ~ w"``. A list
        of formulas, one for each of several responses, gives a `JointModel`.
    data : DataFrame, or list of DataFrame
        Of pandas, Polars or Dask, or an Arrow table. It is never changed. Rows with a missing
        value in a column that is used are dropped, unless only ``mi()`` uses it. A list holds
        multiply imputed tables of the same rows: they share one design, each is fitted by itself,
        and the draws are pooled.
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

    def __new__(cls, formula: Any = "", *args: Any, **options: Any) -> Any:
        """Make a `JointModel` instead, for a list of formulas."""
        if isinstance(formula, list | tuple):
            return JointModel(formula, *args, **options)
        if "rescor" in options:
            raise OptionError("rescor is for several responses: pass a list of formulas.")
        return super().__new__(cls)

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
        cores: int | None = None,
        seed: Seed = None,
        progress: bool = True,
    ) -> Fit:
        """Draw from the posterior. The arguments are those of `distreg.fit`."""
        _check_options(method, draws, chains, cores, progress)
        if (count := self.ntables) > 1:
            pooled = count * chains * kept_per_chain(count, draws, chains)
            check_memory(self._first_parts, draws, chains, pooled)
            options = {"method": method, "draws": draws, "chains": chains, "cores": cores}
            result, verdicts = fit_tables(self, generator(seed), progress, **options)
        else:
            check_memory(self._first_parts, draws, chains)  # before the pilot fits take any time
            predictors = len({part.parameter for part in self._first_parts if part.prior.size})
            anticipate(method, self.nobs, predictors, draws, chains, cores)
            run = Run(
                self.posterior, self.variables, draws, chains, generator(seed), progress, cores
            )
            result = infer(run, method)
            verdicts = self.examine(result)
        return Fit(self, _reported(result, verdicts))

    def to_pymc(self) -> Any:
        """Return the model as a plain ``pm.Model``, to sample or to extend.

        Its variables are those of ``fit.idata``. The free ones, whose names hold ``_raw``, are
        rescaled so that NUTS samples them easily.
        """
        if self.ntables > 1:
            raise OptionError(
                f"A PyMC model has one table of rows, and this has {self.ntables} imputed ones. "
                "Use model.table(1).to_pymc(), and so on for each: they share their design and "
                "priors, so their draws can be pooled."
            )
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


class JointModel(JointSpecification):
    """A regression of several responses, to inspect before fitting it.

    Parameters
    ----------
    formula : list of str
        One for each response, with all its parts.
    data : DataFrame
        Of pandas or Polars, or an Arrow table. A row counts for each response that it has.
    family : str or Family, or a list of them, default "gaussian"
        One for all responses, or one for each.
    priors : dict, optional
        By response, the priors that it would take alone: ``{"a": {"x": ...}}``.
    structures : dict, optional
        As for `Model`.
    rescor : bool, optional
        Whether the responses of a row have correlated residuals. By default they have if every
        family is continuous, unless a response is censored or weighted, has a structure such as
        ``ar()``, or is a predictor of another.

    Attributes
    ----------
    responses : tuple of str
    priors : DataFrame
        Every prior in force, indexed by ``(response, parameter, term)``.
    nobs : int
        The number of rows that have any response.
    """

    _one = Model
    to_pymc, prior_predictive = Model.to_pymc, Model.prior_predictive

    @cached_property
    def hint(self) -> Hint:
        """The rough fit by which the free variables of the PyMC model are scaled."""
        return hint_at_mode(self.posterior)

    def _suited(self) -> JointPosterior:
        modes = {
            (f"{name}:{parameter}", term): b
            for name, own in self._alone.items()
            for (parameter, term), b in mode_by_term(own.model.posterior).items()
        }
        posterior = self._join()
        posterior.start_from(modes)
        last = posterior.parts[-1]
        if self.rescor and last.prior.size and (wider := widened(posterior, last)) is not None:
            self.rescor_default = wider
            posterior = self._join()
            posterior.start_from(modes)
        return posterior

    def fit(
        self,
        *,
        method: str = "auto",
        draws: int = 1000,
        chains: int = 4,
        cores: int | None = None,
        seed: Seed = None,
        progress: bool = True,
    ) -> JointFit:
        """Draw from the posterior. The arguments are those of `distreg.fit`."""
        _check_options(method, draws, chains, cores, progress)
        run = Run(self.posterior, self.variables, draws, chains, generator(seed), progress, cores)
        result = infer(run, method)
        verdicts = [
            verdict._replace(parameter=f"{name}:{verdict.parameter}")
            for name in self.responses
            for verdict in self.examine(name, result)
        ]
        return JointFit(self, _reported(result, verdicts))


def _reported(result: Draws, verdicts: list[Verdict]) -> Draws:
    """Warn of the engine's problems and of smooths that misfit. Keep the tests with the draws."""
    if result.problems:
        warn(" ".join(result.problems), InferenceWarning)
    if misfits := complaints(verdicts):
        warn(" ".join(misfits), DataWarning)
    return with_verdicts(result, verdicts)


def _check_options(method: str, draws: int, chains: int, cores: int | None, progress: bool) -> None:
    check_choice("method", method, METHODS)
    check_count("draws", draws)
    check_count("chains", chains)
    if cores is not None:
        check_count("cores", cores)
    check_flag("progress", progress)


def fit(
    formula: str | Sequence[str],
    data: Any,
    family: str | Family | Sequence[str | Family] = "gaussian",
    *,
    priors: Mapping[str, Any] | None = None,
    structures: Mapping[str, Any] | None = None,
    rescor: bool | None = None,
    method: str = "auto",
    draws: int = 1000,
    chains: int = 4,
    cores: int | None = None,
    seed: Seed = None,
    progress: bool = True,
) -> Any:
    """Fit a Bayesian distributional regression.

    Parameters
    ----------
    formula, data, family, priors, structures
        As for `Model` or, with a list of formulas, for `JointModel`.
    rescor : bool, optional
        As for `JointModel`.
    method : {"auto", "mcmc", "laplace", "nuts"}, default "auto"
        ``"mcmc"`` is the best exact sampler for the model, ``"laplace"`` a fast approximation that
        checks itself, and ``"nuts"`` the slow reference. ``"auto"`` is ``"mcmc"``, but above 20,000
        rows it is ``"laplace"`` if that passes its check.
    draws : int, default 1000
        Draws kept from each chain. More than five imputed tables are thinned to as many as five
        would have.
    chains : int, default 4
    cores : int, optional
        The most cores for the chains. By default all, or one inside a worker of joblib, Dask or
        the like. Small models use one in any case. The draws do not depend on it.
    seed : int or Generator, optional
        The same seed gives the same draws.
    progress : bool, default True
        Whether to show the progress bars of the fit.

    Returns
    -------
    Fit or JointFit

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
    options: dict[str, Any] = {"priors": priors, "structures": structures}
    options |= {} if rescor is None else {"rescor": rescor}
    model = Model(formula, data, family, **options)  # type: ignore[arg-type]
    return model.fit(
        method=method, draws=draws, chains=chains, cores=cores, seed=seed, progress=progress
    )


def load(path: str | os.PathLike[str], *, family: Any = None) -> Any:
    """Read a fit that `Fit.save` wrote. Nothing in the file is run.

    Parameters
    ----------
    path : str or Path
    family : Family or Distribution, optional
        The fit's family, if it is your own and not registered: a file holds only its name. For
        several responses, a list with the family of each.

    Returns
    -------
    Fit or JointFit

    Raises
    ------
    FileFormatError
        If the file is not a saved fit, is damaged, or comes from a newer version.
    """

    def rebuild(content: dict[str, Any]) -> Any:
        if "settled" in content:
            return JointFit(JointModel.restore(joint_state(content, family)), content["draws"])
        return Fit(Model.restore(storage.restored_state(content, family)), content["draws"])

    return storage.load(path, rebuild)
