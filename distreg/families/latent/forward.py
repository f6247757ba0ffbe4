"""The recursions of a hidden Markov chain, normalised at each step and linear in its length.

Arrays are (chains, steps, ...), with the steps in order. A history is the last `lags` states as
the digits of one number, oldest first.

- `emitted` (k): the density of the step's data in each state, up to a factor;
- `moves` (histories, k): the probability of each next state; the last step stands for all later;
- `age` (steps only): the step's position in its sequence. The first `lags` states are uniform.
"""

from typing import Any

import numpy as np

from distreg.kernels.compiling import compiled


@compiled
def forward(emitted: Any, moves: Any, age: Any, lags: int, before: Any, in_logs: bool) -> Any:
    """Return each step's density and state given the past, and its history given itself too.

    `before` is the history before the first step, for continuing a sequence. If `in_logs`, all
    probabilities given and returned are logarithms. That is slower, but it never loses a state to
    underflow, which matters only if some moves are impossible.
    """

    def plus(x: float, y: float) -> float:
        return np.logaddexp(x, y) if in_logs else x + y

    def times(x: float, y: float) -> float:
        return x + y if in_logs else x * y

    chains, steps, k = emitted.shape
    size = moves.shape[2]
    never, any_state, any_history = 0.0, 1 / k, 1 / size
    if in_logs:
        never, any_state, any_history = -np.inf, np.log(any_state), np.log(any_history)
    density, ahead = np.empty((chains, steps)), np.full((chains, steps, k), never)
    filtered = np.full((chains, steps, size), never)
    for c in range(chains):
        for t in range(steps):
            at, newer = min(t, moves.shape[1] - 1), 0
            for h in range(size):
                past = any_history if age[t] == 0 else filtered[c, t - 1, h] if t else before[c, h]
                for j in range(k):
                    reach = times(past, moves[c, at, h, j] if age[t] >= lags else any_state)
                    ahead[c, t, j] = plus(ahead[c, t, j], reach)
                    seen = times(reach, emitted[c, t, j])
                    filtered[c, t, newer + j] = plus(filtered[c, t, newer + j], seen)
                newer = newer + k if newer + k < size else 0
            total = never
            for h in range(size):
                total = plus(total, filtered[c, t, h])
            density[c, t] = total
            for h in range(size):
                if not in_logs:
                    filtered[c, t, h] /= total
                elif total > never:
                    filtered[c, t, h] -= total
    return density, ahead, filtered


@compiled
def backward(emitted: Any, moves: Any, age: Any, lags: int, density: Any, filtered: Any) -> Any:
    """Turn `filtered` into the history given all the data; return that of each move into a step."""
    chains, steps, k = emitted.shape
    size = moves.shape[2]
    taken = np.zeros((chains, steps, size, k))
    later, earlier = np.ones(size), np.ones(size)
    for c in range(chains):
        later[:] = 1.0
        for t in range(steps - 1, -1, -1):
            at, newer, inverse = min(t, moves.shape[1] - 1), 0, 1 / density[c, t]
            for h in range(size):
                total = 0.0
                for j in range(k):
                    move = moves[c, at, h, j] if age[t] >= lags else 1 / k
                    onward = move * emitted[c, t, j] * later[newer + j] * inverse
                    total += onward
                    if age[t] >= lags:
                        taken[c, t, h, j] = filtered[c, t - 1, h] * onward
                earlier[h] = total if age[t] else 1.0
                newer = newer + k if newer + k < size else 0
            for h in range(size):
                filtered[c, t, h] *= later[h]
                later[h] = earlier[h]
    return taken


@compiled
def likeliest(emitted: Any, moves: Any, age: Any, lags: int) -> Any:
    """Return the states of the likeliest path of the first chain (Viterbi's algorithm)."""
    _, steps, k = emitted.shape
    size = moves.shape[2]
    best, source = np.zeros((steps, size)), np.zeros((steps, size), np.int64)
    for t in range(steps):
        for h in range(size):
            for j in range(k):
                move = moves[0, min(t, moves.shape[1] - 1), h, j] if age[t] >= lags else 1.0
                score = (best[t - 1, h] if age[t] else 1.0) * move * emitted[0, t, j]
                if score > best[t, h * k % size + j]:
                    best[t, h * k % size + j], source[t, h * k % size + j] = score, h
        best[t] /= best[t].max()
    path, h = np.empty(steps, np.int64), 0
    for t in range(steps - 1, -1, -1):
        h = best[t].argmax() if t == steps - 1 or age[t + 1] == 0 else source[t + 1, h]
        path[t] = h % k
    return path


@compiled
def simulate_states(moves: Any, age: Any, lags: int, history: Any, uniform: Any) -> Any:
    """Draw the states of each chain, advancing its `history`."""
    size, k = moves.shape[2:]
    path = np.zeros(uniform.shape, np.int64)
    for c in range(len(path)):
        for t in range(path.shape[1]):
            left = uniform[c, t]
            for j in range(k - 1):
                left -= (
                    moves[c, min(t, moves.shape[1] - 1), history[c], j] if age[t] >= lags else 1 / k
                )
                path[c, t] += left >= 0
            history[c] = history[c] * k % size + path[c, t]
    return path
