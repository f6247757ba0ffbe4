"""A hidden Markov chain in PyTensor: the forward pass, its gradient, and draws of the hidden path.

Everything is on the log scale and normalised at each step, for a batch of `b` chains of `k` states:

- `first` (b, k**lags) is the joint of the first states;
- `moves` (b, k**lags, k) is the next state given the history of the last `lags`;
- `emitted` (b, steps, k) is the density of each step's data given its state.

In the first `lags` steps the history rotates: its oldest state comes back as the newest and emits.
So each of the first states meets its own data, and one recursion serves every step.
"""

from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from distreg.arrays import Array
from distreg.families.latent import forward as recursions
from distreg.kernels.compiling import machine_code

_forward_pass = machine_code(recursions.forward)


@numba.njit(cache=True)
def _move(moves: Array, lags: int, chain: int, step: int, history: int, state: int) -> float:
    if step >= lags:
        return moves[chain, history, state]
    return 0.0 if history * moves.shape[2] // moves.shape[1] == state else -np.inf


@numba.njit(cache=True)
def forward(first: Array, moves: Array, emitted: Array, lags: int) -> tuple[Array, Array]:
    """Return each step's log density given the past, and the filtered log probabilities.

    Row ``t + 1`` of the second is the history given the data up to step `t`; row 0 is `first`.
    """
    (chains, steps, k), n = emitted.shape, first.shape[1]
    by_step = np.empty((chains, lags + 1, n, k))
    for b, t, history, state in np.ndindex(by_step.shape):
        by_step[b, t, history, state] = _move(moves, lags, b, t, history, state)
    # Every step counts as past the start, since the rotation has taken the place of a uniform one.
    age = np.full(steps, lags)
    density, _, after = _forward_pass(emitted, by_step, age, lags, first, True)
    filtered = np.empty((chains, steps + 1, n))
    filtered[:, 0], filtered[:, 1:] = first, after
    return density, filtered


@numba.njit(cache=True)
def backward(
    moves: Array, emitted: Array, density: Array, filtered: Array, weights: Array, lags: int
) -> tuple[Array, Array, Array]:
    """Return the gradient of ``sum(weights * density)`` in `first`, `moves` and `emitted`.

    With weights of one, the last is the probability of each state given all the data.
    """
    chains, steps, k = emitted.shape
    n = moves.shape[1]
    d_history, d_moves = np.zeros((chains, n)), np.zeros((chains, n, k))
    d_emitted, d_later = np.zeros((chains, steps, k)), np.empty(n)
    for b in range(chains):
        for t in range(steps - 1, -1, -1):
            d_total = weights[b, t]
            for j in range(n):
                d_total -= d_history[b, j]
                d_later[j], d_history[b, j] = d_history[b, j], 0.0
            for j in range(n):
                if filtered[b, t + 1, j] == -np.inf:
                    continue
                d_joint = d_later[j] + d_total * np.exp(filtered[b, t + 1, j])
                d_emitted[b, t, j % k] += d_joint
                reach = filtered[b, t + 1, j] + density[b, t] - emitted[b, t, j % k]
                for i in range(j // k, n, n // k):
                    share = np.exp(filtered[b, t, i] + _move(moves, lags, b, t, i, j % k) - reach)
                    d_history[b, i] += share * d_joint
                    if t >= lags:
                        d_moves[b, i, j % k] += share * d_joint
    return d_history, d_moves, d_emitted


@numba.njit(cache=True)
def draw_paths(moves: Array, filtered: Array, gumbel: Array, lags: int) -> Array:
    """Draw each chain's path backwards in time, given Gumbel noise shaped like `filtered`."""
    chains, n, k = moves.shape
    paths = np.empty((chains, filtered.shape[1] - 1), np.int64)
    for b in range(chains):
        history = int(np.argmax(filtered[b, -1] + gumbel[b, -1]))
        for t in range(paths.shape[1] - 1, -1, -1):
            state, best = history % k, -np.inf
            paths[b, t] = state
            for i in range(history // k, n, n // k):
                score = filtered[b, t, i] + _move(moves, lags, b, t, i, state) + gumbel[b, t, i]
                if score > best:
                    history, best = i, score
    return paths


class _KernelOp(Op):
    """Runs a compiled function of float arrays and the number of lags."""

    __props__ = ("lags",)
    kernel: Any
    output_ndims: tuple[int, ...]

    def __init__(self, lags: int) -> None:
        self.lags = lags

    def make_node(self, *inputs: Any) -> Apply:
        outputs = [pt.tensor(dtype="float64", shape=(None,) * n) for n in self.output_ndims]
        return Apply(self, [pt.as_tensor(x).astype("float64") for x in inputs], outputs)

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        results = self.kernel(*(np.array(x, order="C") for x in inputs), self.lags)
        for output, result in zip(outputs, results, strict=True):
            output[0] = result


class _Backward(_KernelOp):
    kernel = staticmethod(backward)
    output_ndims = (2, 3, 3)


class Forward(_KernelOp):
    """`forward` as a PyTensor operation, whose first output is differentiable once."""

    kernel = staticmethod(forward)
    output_ndims = (2, 3)

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        """Return the gradient in the inputs."""
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("The forward pass has no second derivative.")
        return _Backward(self.lags)(*inputs[1:], *outputs, cotangents[0])


@register_funcify_default_op_cache_key(_KernelOp)
def _compile(op: _KernelOp, **kwargs: Any) -> Any:
    kernel, lags = op.kernel, op.lags

    @numba_njit
    def run(*arrays: Array) -> Any:
        return kernel(*arrays, lags)

    return run
