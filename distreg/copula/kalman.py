"""The Kalman filter and smoother of a stationary series, in linear time.

A score is the first entry of a state, plus any noise of variance h. The state has the stationary
covariance S, and over a gap its mean is multiplied by a matrix T. The filter keeps the state's mean
a and covariance P given the earlier scores:

    F = P[0, 0] + h,    k = P[:, 0] / F,    v = z - a[0],
    a <- T (a + k v),    P <- S + T (P - F k k' - S) T'.

The smoother runs back through the same steps (de Jong 1989), with the derivative r of the later
scores' log density in a, and minus its second derivative N. The derivative in P is (rr' - N) / 2,
from which those in T, S and h follow.

Arrays have the chains first. `gap` gives each point's place among the matrices T, and is -1 at the
start of a series. A point that is not `seen` only lets time pass.
"""

import numpy as np

from distreg.arrays import Array, Indices, Mask
from distreg.kernels.compiling import compiled


@compiled
def covariances(moves: Array, stationary: Array, noise: Array, gap: Indices, seen: Mask) -> Array:
    """Return P at each point, which does not depend on the scores."""
    chains, size = stationary.shape[:2]
    p = np.empty((chains, len(gap), size, size))
    half = np.empty((size, size))
    for c in range(chains):
        for t in range(len(gap)):
            g = gap[t]
            weight = 1 / (p[c, t - 1, 0, 0] + noise[c]) if g >= 0 and seen[t - 1] else 0.0
            for i in range(size if g >= 0 else 0):
                for j in range(size):
                    total = 0.0
                    for m in range(size):
                        filtered = (
                            p[c, t - 1, m, j] - weight * p[c, t - 1, m, 0] * p[c, t - 1, 0, j]
                        )
                        total += moves[c, g, i, m] * (filtered - stationary[c, m, j])
                    half[i, j] = total
            for i in range(size):
                for j in range(i + 1):
                    total = stationary[c, i, j]
                    for m in range(size if g >= 0 else 0):
                        total += half[i, m] * moves[c, g, j, m]
                    p[c, t, i, j] = p[c, t, j, i] = total
    return p


@compiled
def filter_columns(
    moves: Array, p: Array, sd: Array, gap: Indices, seen: Mask, x: Array, colouring: bool
) -> tuple[Array, Array]:
    """Return the innovations of each column of `x`, and the first column's a + k v.

    If `colouring`, `x` holds innovations, and the first result is their scores.
    """
    (chains, points, columns), size = x.shape, p.shape[2]
    result, states = np.zeros(x.shape), np.empty((chains, points, size))
    a, before = np.empty((size, columns)), np.empty((size, columns))
    for c in range(chains):
        for t in range(points):
            for i in range(size):
                for j in range(columns):
                    a[i, j] = 0.0
                for m in range(size if gap[t] >= 0 else 0):
                    move = moves[c, gap[t], i, m]
                    for j in range(columns):
                        a[i, j] += move * before[m, j]
            inverse = 1 / sd[c, t] if seen[t] else 0.0
            for j in range(columns):
                e = x[c, t, j] if colouring else (x[c, t, j] - a[0, j]) * inverse
                result[c, t, j] = a[0, j] + sd[c, t] * e if colouring else e
                for i in range(size):
                    before[i, j] = a[i, j] + p[c, t, i, 0] * inverse * e
            for i in range(size):
                states[c, t, i] = before[i, 0]
    return result, states


@compiled
def smooth(
    moves: Array,
    stationary: Array,
    p: Array,
    sd: Array,
    gap: Indices,
    seen: Mask,
    innovations: Array,
    states: Array,
) -> tuple[Array, Array, Array, Array]:
    """Run backwards, and return two numbers for each point and the derivatives in T and S.

    A point that is seen gets its entry of R⁻¹z and of the diagonal of R⁻¹. Any other gets the mean
    and variance of its state's first entry, given all that are seen.
    """
    chains, size = stationary.shape[:2]
    first, second = np.empty(sd.shape), np.empty(sd.shape)
    in_moves, in_stationary = np.zeros(moves.shape), np.zeros(stationary.shape)
    r, n = np.empty(size), np.empty((size, size))
    back, n_move, n_column = np.empty(size), np.empty((size, size)), np.empty(size)
    for c in range(chains):
        for t in range(len(gap) - 1, -1, -1):
            g = gap[t + 1] if t + 1 < len(gap) else -1
            weight = 1 / sd[c, t] ** 2 if seen[t] else 0.0
            # Carry r and N from the next point's state to this one's, after its update.
            for i in range(size):
                back[i] = 0.0
                for j in range(size):
                    n_move[i, j] = 0.0
                    for m in range(size if g >= 0 else 0):
                        n_move[i, j] += n[i, m] * moves[c, g, m, j]
                    back[i] += moves[c, g, j, i] * r[j] if g >= 0 else 0.0
            for i in range(size if g >= 0 else 0):
                for j in range(size):
                    total = r[i] * states[c, t, j]
                    for m in range(size):
                        filtered = p[c, t, m, j] - weight * p[c, t, m, 0] * p[c, t, 0, j]
                        total += (r[i] * back[m] - n_move[i, m]) * (filtered - stationary[c, m, j])
                    in_moves[c, g, i, j] += total
            for i in range(size):
                r[i] = back[i]
                for j in range(size):
                    n[i, j] = 0.0
                    for m in range(size if g >= 0 else 0):
                        n[i, j] += moves[c, g, m, i] * n_move[m, j]
                    in_stationary[c, i, j] -= (back[i] * back[j] - n[i, j]) / 2
            # Then take in this point's own score.
            along = curvature = 0.0
            for i in range(size):
                n_column[i] = 0.0
                for j in range(size):
                    n_column[i] += n[i, j] * p[c, t, j, 0]
                along += p[c, t, i, 0] * r[i]
                curvature += p[c, t, i, 0] * n_column[i]
            if seen[t]:
                first[c, t] = weight * (innovations[c, t] * sd[c, t] - along)
                second[c, t] = weight + weight * weight * curvature
                r[0] += first[c, t]
                for i in range(size):
                    n[i, 0] -= weight * n_column[i]
                    n[0, i] -= weight * n_column[i]
                n[0, 0] += second[c, t]
            else:
                first[c, t], second[c, t] = states[c, t, 0] + along, p[c, t, 0, 0] - curvature
            for i in range(size):
                for j in range(size):
                    in_stationary[c, i, j] += (r[i] * r[j] - n[i, j]) / 2
    return first, second, in_moves, in_stationary
