"""The fitted model."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

from distreg.results import tree, views
from distreg.results.comparison import Comparing
from distreg.results.diagnostics import Diagnostics, diagnose
from distreg.results.effects import Effects
from distreg.results.intervals import Seed, check_flag, generator
from distreg.results.plots import Plots
from distreg.results.shrinkage import Shrinkage
from distreg.results.states import States
from distreg.results.storage import Saving
from distreg.results.summaries import Summaries

if TYPE_CHECKING:
    import xarray as xr


class Fit(Comparing, Saving, Summaries, Shrinkage, States, Effects, Plots):
    """A model and draws from its posterior, with the same methods whichever engine made it.

    `distreg.fit` returns one. Where a method takes `new`, None means the training rows, and a
    result for each row has the length and index of `new`, with NaN where an input is missing.
    Results are on the scale of the response as the formula writes it, such as ``log(y)``.

    Attributes
    ----------
    model : Model
    draws : Draws
        What the engine returned; `idata` is the same for ArviZ.
    """

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The draws as a tree that ArviZ accepts, built on first use.

        It holds the pointwise log likelihood while rows times draws is at most 25 million;
        `to_idata` adds it beyond that.
        """
        small = self.nobs * math.prod(self._shape) <= tree.MAX_POINTWISE
        return self.to_idata(log_likelihood=small and self.model.has_data)

    def to_idata(
        self,
        *,
        log_likelihood: bool = True,
        posterior_predictive: bool = False,
        raw: bool = True,
        seed: Seed = None,
    ) -> "xr.DataTree":
        """Build a new tree for ArviZ.

        Parameters
        ----------
        log_likelihood : bool
            Whether to add each row's log likelihood, times its weight, under each draw.
        posterior_predictive : bool
            Whether to add a simulated response for each row and draw.
        raw : bool
            Whether to add the free variables of ``model.to_pymc()``, which PyMC's functions need.
        seed : int or Generator, optional
            For the simulation.

        Returns
        -------
        xarray.DataTree
            Its posterior also has the constant parameters on their natural scale, by name.
            Variables that a prior fixed are in ``constant_data``.
        """
        check_flag("log_likelihood", log_likelihood)
        check_flag("posterior_predictive", posterior_predictive)
        check_flag("raw", raw)
        rng = generator(seed) if posterior_predictive else None
        return tree.to_tree(self, log_likelihood=log_likelihood, raw=raw, rng=rng)

    def diagnostics(self) -> Diagnostics:
        """Report whether the draws can be trusted, and whether each smooth's `k` was enough."""
        return diagnose(self)

    def __repr__(self) -> str:
        return views.overview(self).text()

    def _repr_html_(self) -> str:
        return views.overview(self).html()
