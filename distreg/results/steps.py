"""The probabilities of the states of a hidden Markov model, as the weights of a mixture."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.design import Wiring
from distreg.draws.predictions import Predictions
from distreg.families import Hidden, Response
from distreg.families.latent.forward import simulate_states
from distreg.families.latent.markov import Steps, steps_of


def as_mixture(family: Hidden, eta: dict[str, Array], shares: Array) -> dict[str, Array]:
    """Return the linear predictors of `family.step`, given each state's probability."""
    logs = np.log(np.maximum(shares, 1e-300))
    names = family.step.aliases["weight"]  # each is the log odds of a state against the first
    weights = {name: logs[..., j] - logs[..., 0] for j, name in enumerate(names, 1)}
    return {name: (eta | weights)[name] for name in family.step.parameters}


def long_run(family: Hidden, eta: dict[str, Array]) -> Array:
    """Return the share of time in each state, if a row's transitions held for ever."""
    moves, k = family.distribution.moves(list(eta.values())), len(family.components)
    size = moves.shape[2]
    matrix, before = np.zeros((*moves.shape[:3], size)), np.arange(size)[:, None]
    matrix[:, :, before, before * k % size + np.arange(k)] = moves
    histories = np.linalg.solve(1 + np.eye(size) - matrix.mT, np.ones(size))
    return histories.reshape(*moves.shape[:2], -1, k).sum(axis=2)


def one_step_ahead(
    wiring: Wiring,
    predictions: Predictions,
    response: Response,
    elements: int,
    rng: np.random.Generator | None,
) -> Iterator[tuple[Any, dict[str, Array], Array]]:
    """Yield runs of rows in order of time, their predictors, and their states given the past.

    With a generator the responses are ignored, and each draw follows one simulated path.
    """
    family = wiring.family
    assert isinstance(family, Hidden)
    (order, age), d, k = steps_of(response), family.distribution, len(family.components)
    before, history = None, np.zeros(predictions.draws, np.int64)
    length = max(elements // predictions.draws, 1)
    for start in range(0, len(order), length):
        rows, ages = order[start : start + length], age[start : start + length]
        eta = predictions.parameters(wiring, rows)
        moves = d.moves(list(eta.values()))
        if rng is None:
            steps = Steps(d, family.components, response, rows, ages)
            _, shares, filtered = steps.filter(steps.emit(list(eta.values()))[0], moves, before)
            before = filtered[:, -1].copy()
        else:
            uniform = rng.random((predictions.draws, len(rows)))
            shares = np.eye(k)[simulate_states(moves, ages, d.lags, history, uniform)]
        yield rows, eta, shares
