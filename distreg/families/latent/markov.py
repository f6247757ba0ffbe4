"""The likelihood of a hidden Markov model, whose rows are coupled through their states."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op

from distreg.arrays import Array
from distreg.families.base import Family
from distreg.families.latent.forward import backward, forward, likeliest
from distreg.families.latent.mixtures import Markov
from distreg.families.likelihood import Scored
from distreg.families.response import Response, Tensor
from distreg.kernels.compiling import machine_code


def steps_of(response: Response) -> tuple[Any, Any]:
    """Return the rows in order of sequence and time, and each one's position in its sequence."""
    positions = np.arange(len(response.y))
    sequence = np.zeros(len(positions)) if response.sequence is None else response.sequence
    order = np.lexsort((positions if response.time is None else response.time, sequence))
    first = np.diff(sequence[order], prepend=-1) != 0
    return order, positions - np.maximum.accumulate(positions * first)


class Smoothed(NamedTuple):
    """Arrays of (chains, steps, ...), with the steps in order.

    Attributes
    ----------
    density : array
        The log density of each step given those before it.
    history, taken : array
        Given all the data, the probability of each history, and of each move into the step.
    """

    density: Array
    history: Array
    taken: Array


class Steps(Scored):
    """Some rows of a hidden Markov model in the order given, and its kernels on them."""

    def __init__(
        self, d: Markov, states: Sequence[Family], response: Response, rows: Any, age: Any
    ) -> None:
        self.markov, self.age, self.k = d, age, len(states)
        self._rows = None if np.array_equal(rows, np.arange(len(response.y))) else rows
        response = response.take(rows)
        seen = ~np.isnan(response.y)
        self._seen = slice(None) if seen.all() else np.flatnonzero(seen)
        self._kernels = [x.kernel(response.take(self._seen)) for x in states] if seen.any() else []

    def arranged(self, eta: Sequence[Array]) -> list[Array]:
        """Put linear predictors of the whole response in the order of these steps."""
        return [x if self._rows is None or x.shape[1] == 1 else x[:, self._rows] for x in eta]

    def restored(self, x: Array) -> Array:
        """Undo `arranged`, when the steps are all the rows."""
        if self._rows is None:
            return x
        result = np.empty_like(x)
        result[:, self._rows] = x
        return result

    @np.errstate(all="ignore")
    def emit(
        self, eta: Sequence[Array], wrt: Sequence[int] = ()
    ) -> tuple[Array, Array, dict[tuple[int, int], Array]]:
        """Return the scaled densities, the log of their scale, and slopes by `wrt` and state."""
        shape = len(eta[0]), len(self.age)
        logs, slopes = np.zeros((self.k, *shape)), {}
        places = self.markov.split(range(len(eta)))
        for state, (kernel, own) in enumerate(zip(self._kernels, places, strict=False)):
            inner = [eta[i] if eta[i].shape[1] == 1 else eta[i][:, self._seen] for i in own]
            wanted = tuple(j for j, i in enumerate(own) if i in wrt)
            logs[state][:, self._seen], scores = kernel.gradient(inner, wanted)
            for j, score in zip(wanted, scores, strict=True):
                slopes[own[j], state] = np.zeros(shape)
                slopes[own[j], state][:, self._seen] = score
        # A value outside one state's support is impossible there, whatever its kernel says.
        scale = np.fmax.reduce(logs, axis=0)
        # One that no state can give has a scale of -inf, and says nothing about the later steps.
        relative = np.where(scale == -np.inf, 1.0, np.fmax(np.exp(logs - scale), 0.0))
        return np.stack(list(relative), axis=-1), scale, slopes

    def filter(self, emitted: Array, moves: Array, before: Array | None = None) -> Any:
        """Run `forward`."""
        before = np.zeros((len(moves), moves.shape[2])) if before is None else before
        return forward(emitted, moves, self.age, self.markov.lags, before, False)

    def smooth(self, emitted: Array, moves: Array) -> Smoothed:
        """Run `forward` and `backward`."""
        density, _, history = self.filter(emitted, moves)
        taken = backward(emitted, moves, self.age, self.markov.lags, density, history)
        return Smoothed(np.log(density), history, taken)

    def state(self, history: Array, j: int) -> Any:
        """Return the probability of state `j`, from that of the histories."""
        return sum(history[..., h] for h in range(j, history.shape[-1], self.k))

    @np.errstate(all="ignore")
    def likeliest(self, eta: Sequence[Array]) -> Array:
        """Return each row's state, from 0, on the likeliest path under the first draw."""
        eta, d = self.arranged(eta), self.markov
        return self.restored(likeliest(self.emit(eta)[0], d.moves(eta), self.age, d.lags)[None])[0]

    @np.errstate(all="ignore")
    def first_states(self, eta: Sequence[Array]) -> Array:
        """Return the joint of the first `lags` states given the data: (draws, sequences, runs)."""
        eta, lags = self.arranged(eta), self.markov.lags
        history = self.smooth(self.emit(eta)[0], self.markov.moves(eta)).history
        starts = np.flatnonzero(self.age == 0)
        lengths = np.minimum(np.diff(starts, append=len(self.age)), lags)
        joint = history[:, starts + lengths - 1]
        # In a shorter sequence the uniform states are those after its end, not before its start.
        for i in np.flatnonzero(lengths < lags):
            joint[:, i] = (
                joint[:, i].reshape(len(joint), -1, self.k ** lengths[i]).mT.reshape(len(joint), -1)
            )
        return joint

    def log_density(self, eta: Sequence[Array]) -> Array:
        """Return each row's log density given the rows before it."""
        return self.gradient(eta, ())[0]

    @np.errstate(all="ignore")
    def gradient(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> tuple[Array, list[Array]]:
        """Return `log_density`, and the derivative of its total in each row's ``eta[k]``."""
        eta = self.arranged(eta)
        (emitted, scale, slopes), moves = self.emit(eta, wrt), self.markov.moves(eta)
        if not wrt:
            return self.restored(np.log(self.filter(emitted, moves)[0]) + scale), []
        density, history, taken = self.smooth(emitted, moves)
        scores: dict[int, Array] = {}
        for (i, j), slope in slopes.items():
            share = self.state(history, j)
            own = np.where(share > 0, share * slope, 0.0)
            scores[i] = scores[i] + own if i in scores else own  # states may share a parameter
        for h, choice in enumerate(self.markov.odds(range(len(eta)))):
            leaving = sum(taken[:, :, h, j] for j in range(self.k))
            for j, i in enumerate(choice):
                if i in wrt:
                    scores[i] = taken[:, :, h, j] - leaving * moves[:, :, h, j]
        return self.restored(density + scale), [self.restored(scores[i]) for i in wrt]


class _Smooth(Op):
    """`Steps.smooth` for PyTensor, from the logs of the densities and of the moves.

    Only the total of its first output, the log densities, can be differentiated. By Fisher's
    identity that gradient is the probability of each state and move, which are its other outputs.
    """

    __props__ = ("lags",)

    def __init__(self, lags: int) -> None:
        self.lags = lags

    def make_node(self, *inputs: Any) -> Apply:
        _register_with_numba()
        return Apply(
            self, [pt.as_tensor(x) for x in inputs], [pt.dmatrix(), pt.dtensor3(), pt.dtensor4()]
        )

    def function(self) -> Any:
        lags, ahead, back = self.lags, machine_code(forward), machine_code(backward)

        def run(logs: Array, log_moves: Array, age: Any) -> Any:
            emitted, moves, age = np.exp(logs).copy(), np.exp(log_moves).copy(), age.copy()
            before = np.zeros((1, moves.shape[2]))
            density, _, history = ahead(emitted, moves, age, lags, before, False)
            taken = back(emitted, moves, age, lags, density, history)
            return np.log(density), history, taken

        return run

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False, False], [True, False, False], [False, False, False]]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        (_, history, taken), weight = outputs, cotangents[0].mean()
        share = history.reshape((1, history.shape[1], -1, taken.shape[3])).sum(axis=2)
        return [weight * share, weight * taken, DisconnectedType()()]

    def perform(self, node: Apply, inputs: list[Any], outputs: list[Any]) -> None:
        for output, result in zip(outputs, self.function()(*inputs), strict=True):
            output[0] = result


@functools.cache
def _register_with_numba() -> None:
    """Let compiled code call `_Smooth`. Done late, as this import needs a writable home folder."""
    from pytensor.link.numba.dispatch import basic

    @basic.register_funcify_default_op_cache_key(_Smooth)
    def _compile(op: _Smooth, **kwargs: Any) -> Any:
        return basic.numba_njit(op.function())


def log_likelihood(
    d: Markov, states: Sequence[Family], eta: Sequence[Tensor], response: Response
) -> Tensor:
    """Return each row's log density given those before it, as a PyTensor vector."""
    order, age = steps_of(response)
    n, k = len(order), len(states)
    eta = [pt.broadcast_to(x, (n,))[order] for x in eta]
    seen = np.flatnonzero(~np.isnan(response.y[order]))
    observed = response.take(order[seen])
    own = [
        s.log_likelihood([x[seen] for x in xs], observed)
        for s, xs in zip(states, d.split(eta), strict=True)
    ]
    logs = pt.zeros((n, k))[seen].set(pt.stack(own, axis=1))
    odds = [pt.zeros(n) if x is None else x for choice in d.odds(eta) for x in choice]
    log_moves = pt.special.log_softmax(pt.stack(odds, axis=1).reshape((n, -1, k)), axis=2)
    scale = logs.max(axis=1)
    density, *_ = _Smooth(d.lags)((logs - scale[:, None])[None], log_moves[None], age)
    return (density[0] + scale)[np.argsort(order)]
