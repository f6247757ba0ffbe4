import numpy as np
import pandas as pd
import pytest

import distreg


@pytest.mark.parametrize(
    "formula", ["y ~ . + I(c^2)", "y ~ . - a, sigma ~ c", "y ~ c:b + r2d2(., importance=[1, 2, 3])"]
)
def test_a_refit_reads_the_dot_as_the_fit_did(formula):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=list("aybc"))
    model = distreg.Model(formula, data)
    pd.testing.assert_frame_equal(model.with_data(model.data).design(), model.design())
