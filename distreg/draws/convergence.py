"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021).

These give ArviZ's figures, for many quantities at once and without its seconds of importing.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtri

from distreg.arrays import Array

MAX_R_HAT = 1.01
MIN_ESS = 400
# About so many numbers are diagnosed at once, so that the working arrays stay in the cache.
_BATCH_ELEMENTS = 32_000


class Convergence(NamedTuple):
    """Diagnostics of each quantity; NaN for one that is fixed, or has too few draws.

    One with a NaN or infinite draw has no effective draws, and an infinite R-hat.
    """

    ess_bulk: Array
    ess_tail: Array
    r_hat: Array


@functools.lru_cache(maxsize=1)
def _scores_of_ranks(count: int) -> Array:
    """Return Blom's normal scores of the ranks 1, 1.5, 2, ..., `count`."""
    return ndtri((np.arange(2 * count - 1) / 2 + 1 - 3 / 8) / (count + 1 / 4))


def _normal_scores(x: Array) -> Array:
    """Replace the draws of each quantity by the normal quantiles of their mean ranks."""
    count = x[0].size
    order = np.argsort(x.reshape(len(x), count), axis=1) + count * np.arange(len(x))[:, None]
    ordered = x.take(order)
    # Rejected proposals leave ties. Each run of equal draws shares the mean of its ranks.
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > 0)
    lengths = np.diff(starts, append=x.size)
    scores = np.empty(x.size)
    by_run = _scores_of_ranks(count).take(2 * (starts % count) + lengths - 1)
    scores[order.ravel()] = by_run.repeat(lengths)
    return scores.reshape(x.shape)


def _r_hat(x: Array) -> Array:
    n, within = x.shape[-1], x.var(axis=-1, ddof=1).mean(axis=-1)
    return np.sqrt((n - 1) / n + x.mean(axis=-1).var(axis=-1, ddof=1) / within)


def _ess(x: Array) -> Array:
    _, chains, n = x.shape
    size = fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft(x - x.mean(axis=-1, keepdims=True), size)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), size)[:, :n] / n
    variance = covariance[:, :1] + x.mean(axis=-1).var(axis=-1, ddof=1, keepdims=True)
    rho = 1 - (covariance[:, :1] * n / (n - 1) - covariance) / variance
    rho[:, 0] = 1
    # Geyer's initial monotone sequence.
    even, odd = rho[:, 0 : n - 2 : 2], rho[:, 1 : n - 1 : 2]
    pairs = np.minimum.accumulate(even + odd, axis=1)
    used = np.minimum((pairs > 0).sum(axis=1), pairs.shape[1] - 1)[:, None]
    last = np.take_along_axis(even, used, axis=1)[:, 0].clip(min=0)
    time = 2 * np.where(np.arange(pairs.shape[1]) < used, pairs, 0).sum(axis=1) - 1 + last
    return chains * n / np.maximum(time, 1 / np.log10(chains * n))


@np.errstate(all="ignore")
def convergence(draws: Array) -> Convergence:
    """Diagnose draws of shape (chain, draw, quantity)."""
    half, count = draws.shape[1] // 2, draws.shape[2]
    result = np.full((3, count), np.nan)
    finite = np.isfinite(draws).all(axis=(0, 1))
    result[:, ~finite] = [[0.0], [0.0], [np.inf]]
    moving = np.flatnonzero(finite & (np.ptp(draws, axis=(0, 1)) > 0) & (half >= 4))
    batch = 1 + _BATCH_ELEMENTS // (1 + len(draws) * draws.shape[1])
    for start in range(0, len(moving), batch):
        at = moving[start : start + batch]
        some = draws[:, :, at]
        x = np.concatenate([some[:, :half], some[:, -half:]]).transpose(2, 0, 1).copy()
        # To sort first is quicker than the selection that `quantile` would make.
        ordered = np.sort(x.reshape(len(x), -1))
        low, median, high = np.quantile(ordered, [0.05, 0.5, 0.95], axis=1)[:, :, None, None]
        scores = _normal_scores(x)
        result[0, at] = _ess(scores)
        result[1, at] = np.fmin(_ess(1.0 * (x <= low)), _ess(1.0 * (x <= high)))
        result[2, at] = np.fmax(_r_hat(scores), _r_hat(_normal_scores(np.abs(x - median))))
    return Convergence(*result)
