"""Shrinkage terms with more columns than rows, which the sampler handles by the rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg
from distreg.inference.mcmc import regression, wide
from distreg.linalg.wide import RowCovariance, factorise_wide


def test_the_factor_is_a_root_of_the_dense_covariance():
    rng, n, p = np.random.default_rng(0), 6, 15
    columns, weights = rng.normal(size=(n, p)), rng.lognormal(0, 2, (3, n))
    precisions = rng.lognormal(0, 4, (3, p))
    factor = factorise_wide(columns, weights, precisions)
    precision = (columns.T * weights[:, None]) @ columns + precisions[:, None] * np.eye(p)
    root, transposed = (
        np.stack([apply(np.tile(unit, (3, 1))) for unit in np.eye(p)], axis=-1)
        for apply in (factor.unwhiten, factor.forward_solve)
    )
    np.testing.assert_allclose(transposed, root.mT, atol=1e-10)
    np.testing.assert_allclose(root.mT @ precision @ root, np.tile(np.eye(p), (3, 1, 1)), atol=1e-7)
    np.testing.assert_allclose(2 * factor.log_determinant, np.linalg.slogdet(precision)[1])


def test_the_covariance_of_the_rows_equals_the_dense_one():
    rng, n, p = np.random.default_rng(0), 6, 15
    columns, variances = rng.normal(size=(n, p)), rng.lognormal(0, 2, (3, p))
    precision, gap = rng.lognormal(0, 2, 3), rng.normal(size=(3, n))
    dense = (columns * variances[:, None]) @ columns.T + np.eye(n) / precision[:, None, None]
    covariance = RowCovariance(columns, variances)
    np.testing.assert_allclose(np.matvec(dense, covariance.solve(precision, gap)), gap)
    density = [stats.multivariate_normal.logpdf(x, cov=m) for x, m in zip(gap, dense, strict=True)]
    constant = n / 2 * np.log(precision / (2 * np.pi))
    np.testing.assert_allclose(covariance.log_evidence(precision, gap) + constant, density)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")  # The runs are short.
@pytest.mark.parametrize(
    ("formula", "family", "columns"),
    [
        ("y ~ horseshoe(.)", "gaussian", 105),
        ("y ~ spike_slab(.)", "bernoulli", 40),
        ("y ~ x0 + r2d2(.)", "student", 40),
    ],
)
def test_it_has_the_posterior_of_the_dense_sampler(
    assert_agree, monkeypatch, formula, family, columns
):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(20, columns))).add_prefix("x")
    y = 2 * rows.x0 - 1.5 * rows.x1 + rng.normal(size=20)
    model = formula, rows.assign(y=y > 0 if family == "bernoulli" else y), family
    dense, by_rows, used = distreg.Model(*model), distreg.Model(*model), set()

    def row_space(posterior, system, usual=wide.RowSpace.of):
        found = None if posterior is dense.posterior else usual(posterior, system)
        used.update([posterior] if found else [])
        return found

    monkeypatch.setattr(wide.RowSpace, "of", row_space)
    monkeypatch.setattr(regression.Regression, "of", lambda *_: None)
    assert_agree(*(x.fit(draws=900, seed=1, progress=False) for x in (by_rows, dense)))
    assert used == {by_rows.posterior}
