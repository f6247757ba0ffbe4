"""The fitted model: a list of its methods, each of which is a function in another module."""

from functools import cached_property

from distreg.results import checks, effects, predicting, shrinkage, storage, summaries, tree, views
from distreg.results import states as latent
from distreg.results.base import Fitted
from distreg.results.comparison import methods as comparing
from distreg.results.dependence.forecast import forecast
from distreg.results.diagnostics import diagnostics
from distreg.results.plots import forest
from distreg.results.plots import methods as plots
from distreg.results.plots.autocorrelation import plot_autocorrelation
from distreg.results.plots.survival import plot_survival
from distreg.results.survival import curves, proportional
from distreg.results.uncertain.values import true_values


class Fit(Fitted):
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

    # The posterior's own variables.
    summary = summaries.summary
    edf = summaries.edf
    group_effects = summaries.group_effects
    inclusion = shrinkage.inclusion
    r2_shares = shrinkage.r2_shares
    diagnostics = diagnostics

    # A result for each row.
    predict = predicting.predict
    quantile = predicting.quantile
    cdf = predicting.cdf
    zscore = predicting.zscore
    log_density = predicting.log_density
    crps = predicting.crps
    simulate = predicting.simulate
    parameters = predicting.parameters
    grid = predicting.grid
    forecast = forecast
    true_values = true_values

    # Averages over rows.
    contrast = effects.contrast
    slope = effects.slope

    # Checks against the rows, and against other fits.
    residuals = checks.residuals
    centile_table = checks.centile_table
    loo = comparing.loo
    kfold = comparing.kfold
    refit = comparing.refit
    side_by_side = comparing.side_by_side

    # Times to an event.
    survival = curves.survival
    hazard = curves.hazard
    median_survival = curves.median_survival
    restricted_mean = curves.restricted_mean
    proportional_hazards = proportional.proportional_hazards
    plot_survival = plot_survival

    # Mixtures and hidden Markov models.
    states = latent.states
    viterbi = latent.viterbi
    transition = latent.transition
    initial_states = latent.initial_states
    plot_states = latent.plot_states

    # Each plot takes ``ax=``, and returns its Axes or, if it has panels, an array of them.
    plot = plots.plot
    plot_terms = plots.plot_terms
    plot_centiles = plots.plot_centiles
    plot_density = plots.plot_density
    plot_forest = forest.plot_forest
    plot_qq = plots.plot_qq
    plot_worm = plots.plot_worm
    plot_residuals = plots.plot_residuals
    plot_autocorrelation = plot_autocorrelation
    plot_ppc = plots.plot_ppc
    plot_rootogram = plots.plot_rootogram

    # Other forms of the fit.
    save = storage.save
    to_idata = tree.to_idata
    idata = cached_property(tree.idata)

    def __repr__(self) -> str:
        return views.overview(self).text()

    def _repr_html_(self) -> str:
        return views.overview(self).html()
