"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021).

These give ArviZ's figures, for many quantities at once and without its seconds of importing.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtri

from distreg.arrays import Array

MAX_R_HAT = 1.01
MIN_ESS = 400


class Convergence(NamedTuple):
    """Diagnostics of each quantity; NaN for one that is fixed, or has too few draws.

    One with a NaN or infinite draw has no effective draws, and an infinite R-hat.
    """

    ess_bulk: Array
    ess_tail: Array
    r_hat: Array


def _normal_scores(x: Array) -> Array:
    """Replace the draws of each quantity by the normal quantiles of their mean ranks."""
    flat = x.reshape(len(x), -1)
    count = flat.shape[1]
    order = np.argsort(flat, axis=1)
    ordered = np.take_along_axis(flat, order, axis=1)
    position = np.arange(count)
    starts = np.diff(ordered, prepend=-np.inf) > 0
    ends = np.diff(ordered, append=np.inf) > 0
    first = np.maximum.accumulate(np.where(starts, position, 0), axis=1)
    last = np.minimum.accumulate(np.where(ends, position, count - 1)[:, ::-1], axis=1)[:, ::-1]
    table = ndtri((np.arange(2 * count - 1) / 2 + 1 - 3 / 8) / (count + 1 / 4))
    scores = np.empty_like(flat)
    np.put_along_axis(scores, order, table[first + last], axis=1)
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
    for start in range(0, len(moving), 64):
        at = moving[start : start + 64]
        some = draws[:, :, at]
        x = np.concatenate([some[:, :half], some[:, -half:]]).transpose(2, 0, 1).copy()
        low, median, high = np.quantile(x, [0.05, 0.5, 0.95], axis=(1, 2), keepdims=True)
        scores = _normal_scores(x)
        result[0, at] = _ess(scores)
        result[1, at] = np.fmin(_ess(1.0 * (x <= low)), _ess(1.0 * (x <= high)))
        result[2, at] = np.fmax(_r_hat(scores), _r_hat(_normal_scores(np.abs(x - median))))
    return Convergence(*result)
