"""A quick linear fit, which guides how coefficients are sampled and is no part of their prior."""

import numpy as np

from distreg.arrays import Array


def evidence(columns: Array, y: Array | None) -> tuple[Array, Array]:
    """Guess the `information` and `pull` of `whitened_normal` by a ridge regression.

    Without `y` both are zero, which gives the usual non-centred form.
    """
    rows, size = columns.shape
    if y is None:
        return np.zeros(size), np.zeros(size)
    x, y = columns - columns.mean(axis=0), y - y.mean()
    u, d, vt = np.linalg.svd(x, full_matrices=False)
    along = y @ u
    # With about as many columns as rows, a close fit is no sign of little noise.
    most = 1e8 if 2 * size < rows else 3.0
    ratios = np.geomspace(1e-3, most, 50)[:, None] * rows / (d @ d)
    spread = 1 + ratios * d**2
    noise = ((along**2 / spread).sum(axis=1) + np.sum((y - u @ along) ** 2)) / rows
    best = np.argmin(rows * np.log(noise) + np.log(spread).sum(axis=1))
    b = (ratios[best] * d * along / spread[best]) @ vt
    information = (x**2).sum(axis=0) / noise[best]
    return information, information * b + (y - x @ b) @ x / noise[best]
