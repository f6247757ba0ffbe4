"""The fitted model: a list of its methods, each of which is a function in another module."""

from functools import cached_property

from distreg.results import checks, predicting, shrinkage, storage, summaries, tree, views
from distreg.results import states as latent
from distreg.results.base import Fitted
from distreg.results.coefficients import coefficients
from distreg.results.comparison import methods as comparing
from distreg.results.dependence.forecast import forecast
from distreg.results.diagnostics import diagnostics
from distreg.results.effects.contrasts import contrast
from distreg.results.effects.means import means
from distreg.results.effects.slopes import slope
from distreg.results.explained.icc import icc
from distreg.results.explained.r2 import r2
from distreg.results.hypotheses import hypothesis
from distreg.results.imputed import tables
from distreg.results.imputed.methods import by_d2, by_first_table, by_turns
from distreg.results.plots import forest
from distreg.results.plots import methods as plots
from distreg.results.plots.autocorrelation import plot_autocorrelation
from distreg.results.plots.smooth import plot_smooth
from distreg.results.plots.survival import plot_survival
from distreg.results.prediction_draws import predict_draws
from distreg.results.sensitivity import sensitivity
from distreg.results.survival import curves, proportional
from distreg.results.terms.smooth import smooth
from distreg.results.terms.whole_terms import joint_test
from distreg.results.uncertain.values import true_values


class Fit(Fitted):
    """A model and draws from its posterior, with the same methods whichever engine made it.

    `distreg.fit` returns one. Where a method takes `new`, None means the training rows, and a
    result for each row has the length and index of `new`, with NaN where an input is missing.
    Results are on the scale of the response as the formula writes it, such as ``log(y)``.

    In a fit to imputed tables, None means each table's rows under that table's draws, and `new`
    may be a list with a table for each. Residuals and the plots that check a fit use the first.

    Attributes
    ----------
    model : Model
    draws : Draws
        What the engine returned; `idata` is the same for ArviZ.
    """

    # The posterior's own variables.
    summary = summaries.summary
    coefficients = coefficients
    hypothesis = hypothesis
    joint_test = joint_test
    smooth = smooth
    edf = summaries.edf
    group_effects = summaries.group_effects
    inclusion = shrinkage.inclusion
    r2_shares = shrinkage.r2_shares
    diagnostics = diagnostics
    sensitivity = sensitivity

    # A result for each row.
    predict = predicting.predict
    predict_draws = predict_draws
    quantile = predicting.quantile
    cdf = predicting.cdf
    zscore = predicting.zscore
    log_density = predicting.log_density
    crps = predicting.crps
    simulate = by_turns(predicting.simulate)
    parameters = predicting.parameters
    grid = predicting.grid
    forecast = forecast
    true_values = true_values

    # Averages over rows.
    means = means
    contrast = contrast
    slope = slope
    r2 = r2
    icc = icc

    # Checks against the rows, and against other fits.
    residuals = by_first_table(checks.residuals)
    centile_table = by_first_table(checks.centile_table)
    loo = comparing.loo
    kfold = comparing.kfold
    refit = comparing.refit
    side_by_side = comparing.side_by_side

    # Times to an event.
    survival = curves.survival
    hazard = curves.hazard
    median_survival = curves.median_survival
    restricted_mean = curves.restricted_mean
    proportional_hazards = by_d2(proportional.proportional_hazards)
    plot_survival = by_first_table(plot_survival)

    # Mixtures and hidden Markov models.
    states = latent.states
    viterbi = latent.viterbi
    transition = latent.transition
    initial_states = latent.initial_states
    plot_states = by_first_table(latent.plot_states)

    # Each plot takes ``ax=``, and returns its Axes or, if it has panels, an array of them.
    plot = plots.plot
    plot_terms = plots.plot_terms
    plot_smooth = plot_smooth
    plot_centiles = plots.plot_centiles
    plot_density = plots.plot_density
    plot_forest = by_first_table(forest.plot_forest)
    plot_qq = by_first_table(plots.plot_qq)
    plot_worm = by_first_table(plots.plot_worm)
    plot_residuals = by_first_table(plots.plot_residuals)
    plot_autocorrelation = by_first_table(plot_autocorrelation)
    plot_ppc = by_first_table(plots.plot_ppc)
    plot_rootogram = by_first_table(plots.plot_rootogram)

    # Other forms of the fit.
    table = tables.table
    save = storage.save
    to_idata = tree.to_idata
    idata = cached_property(tree.idata)

    def __repr__(self) -> str:
        return views.overview(self).text()

    def _repr_html_(self) -> str:
        return views.overview(self).html()
