import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.mode import Mode
from pytensor.gradient import NullTypeGradError
from scipy import special

from distreg.kernels import Kernel, Special, functions, is_native, simplify, substitute

PYTHON = Mode(linker="py", optimizer=None)
Y, A, B = pt.dscalars("y", "a", "b")


def random_expression(rng, depth):
    if not depth:
        return [Y, A, B, (A > B).astype("float64"), pt.constant(rng.choice([-1.0, 0, 1, 2, 0.3]))][
            rng.integers(5)
        ]
    x, z = random_expression(rng, depth - 1), random_expression(rng, rng.integers(depth))
    return [
        lambda: x + z,
        lambda: x - z,
        lambda: -x * z,
        lambda: 3 * x - 3 * z,
        lambda: x / (-2 * pt.cosh(pt.tanh(z))),
        lambda: x**2 - x,
        lambda: pt.add(x, 1, z) + (Y > 0) * 2.5 + (A > 0) * 2.5,
        lambda: pt.switch(A > Y, x, z),
        lambda: pt.softplus(x) * pt.sigmoid(z),
    ][rng.integers(9)]()


@pytest.mark.parametrize("seed", range(25))
def test_kernels_compute_what_pytensor_does(seed):
    rng = np.random.default_rng(seed)
    value = random_expression(rng, 4) + A * B
    outputs = [value, *pytensor.grad(value, [A, B])]
    y, a, b = rng.normal(size=3), rng.normal(size=(2, 3)), rng.normal(size=(2, 1))
    theirs = np.vectorize(lambda *x: tuple(function(*x)))
    function = pytensor.function([Y, A, B], outputs, mode=PYTHON, on_unused_input="ignore")
    ours = Kernel([Y], [A, B], outputs).bind(y)(a, b)
    for mine, expected in zip(ours, theirs(y, a, b), strict=True):
        assert_allclose(np.broadcast_to(mine, (2, 3)), expected, rtol=1e-9, atol=1e-12)


def test_work_is_done_once():
    calls = []
    counted = Special(lambda x: calls.append(x.shape) or x)
    run = Kernel([Y], [A, B], [counted(Y) * A + counted(B), counted(B)]).bind(np.ones(5))
    for _ in range(2):
        run(np.ones((2, 5)), np.ones((2, 1)))
    assert calls == [(5,), (2, 1), (2, 1)]


def test_simplify_stabilises():
    run = Kernel([], [A], simplify([pt.log(1 - pt.sigmoid(A))])).bind()
    assert run(np.array([800.0]))[0] == -800


def test_other_operations_are_refused():
    with pytest.raises(NotImplementedError, match="not an elementwise"):
        Kernel([], [A], [pt.stack([A, A]).sum()])


def test_gamma_functions_are_scipys():
    x = np.concatenate([np.geomspace(1e-200, 1e25, 3000), np.linspace(0.01, 30, 3000)])
    assert_allclose(functions.gammaln(x), special.gammaln(x), rtol=1e-14, atol=2e-14)
    assert_allclose(functions.digamma(x), special.psi(x), rtol=1e-14, atol=2e-14)
    odd = np.append(x, [-1.5, 1e200, np.nan])
    assert_allclose(functions.gammaln(odd), special.gammaln(odd))


def test_a_numpy_function_works_on_tensors():
    hypot = Special(np.hypot, lambda out, a, b: (a / out, b / out))
    x = pt.dvector()
    value = hypot(x, B).sum()
    function = pytensor.function([x, B], pytensor.grad(value, [x, B]), mode=PYTHON)
    by_x, by_b = function([3.0, 0.0], 4.0)
    assert_allclose([*by_x, by_b], [0.6, 0, 1.8])
    assert not is_native(value)


def test_a_saved_gradient_has_no_derivative_of_its_own():
    sine = Special(lambda x: (np.sin(x), np.cos(x)), lambda _, slope, x: [slope], outputs=2)
    with pytest.raises(NullTypeGradError):
        pytensor.grad(pytensor.grad(sine(A)[0], A), A)


def test_substitute_uses_native_forms():
    x = pt.dvector()
    rebuilt = substitute(2 * Special(np.exp, native=pt.exp)(A), {A: x})
    assert is_native(rebuilt)
    assert_allclose(rebuilt.eval({x: [0.0, 1.0]}, mode=PYTHON), [2, 2 * np.e])
