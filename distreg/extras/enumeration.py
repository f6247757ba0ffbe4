"""Sums a group of discrete variables out of the factors that they share.

A group's variables are of two kinds. *Local* ones have a common shape, and each element of a factor
depends on one *site* of that shape, so the sites are summed out one by one, or by a forward pass if
one of them is a Markov chain. All values of the other, *joint* variables are enumerated together.
A factor then becomes a table of log densities with axes (joint values, local values, sites).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import Assert
from pytensor.tensor import TensorVariable
from pytensor.tensor.subtensor import AdvancedSubtensor

from distreg.extras.dependence import Entangled, Link, Links, trace
from distreg.extras.distributions import flatten_last, is_distribution
from distreg.extras.factors import Factor, Hidden, refuse
from distreg.extras.forward import Forward


def make_groups(factors: Sequence[Factor], max_states: int) -> list["Group"]:
    """Split the factors into groups that share no hidden variable."""
    sets: list[frozenset[Hidden]] = []
    for factor in factors:
        linked = [s for s in sets if s & factor.hidden]
        sets = [s for s in sets if s not in linked] + [factor.hidden.union(*linked)]
    return [Group([f for f in factors if f.hidden <= s], max_states) for s in sets]


class Group:
    """Hidden variables that must be summed out together, and their factors.

    Attributes
    ----------
    local, joint : list of Hidden
        The two kinds of variable.
    chain : Hidden or None
        The first local variable, if it is a Markov chain.
    values : dict
        Each variable's position in its `states`, for every row of its axis of the tables.
    """

    def __init__(self, factors: Sequence[Factor], max_states: int) -> None:
        self.factors = list(factors)
        self.priors = {h: f for f in factors for h in f.hidden if h.rv is f.variable}
        self.local: list[Hidden] = []
        self.joint: list[Hidden] = []
        reasons = []
        # The largest gains most from being local.
        for hidden in sorted(self.priors, key=lambda h: (-math.prod(h.shape), not h.chain)):
            reason = self._obstacle([*self.local, hidden]) if hidden.shape else ""
            (self.local if reason is None else self.joint).append(hidden)
            if reason:
                reasons.append(f"{hidden.rv.name!r} cannot be summed element by element: {reason}.")
        self.chain = self.local[0] if self.local and self.local[0].chain else None

        count = sum(math.log10(len(h.states)) * math.prod(h.shape) for h in self.joint)
        count += sum(math.log10(len(h.states)) for h in self.local)
        if count > math.log10(max_states) + 1e-9:
            shown = f"{round(10**count):,}" if count < 9 else f"about 10^{count:.0f}"
            reasons.append(f"Enumeration needs {shown} combinations; max_states is {max_states:,}.")
            refuse([h.rv.name for h in self.priors], " ".join(reasons))
        self.n_joint, joint_values = _combinations({h: h.shape for h in self.joint})
        self.n_local, local_values = _combinations(dict.fromkeys(self.local, ()))
        self.values = joint_values | local_values
        self.shape = self.local[0].symbolic_shape if self.local else ()
        self.n_sites = pt.as_tensor(math.prod(self.shape))
        self._positions = [pt.arange(n) for n in self.shape]
        chain_prior = self.priors[self.chain] if self.chain else None
        self._tables = {f: self._table(f) for f in factors if f is not chain_prior}

    def _obstacle(self, local: list[Hidden]) -> str | None:
        """Say why the last of these variables cannot be local along with the others."""
        leader, new = local[0], local[-1]
        if new is not leader and (new.shape != leader.shape or new.chain):
            return f"it shares a variable with {leader.rv.name!r} but not its shape, or is a chain"
        if new.slot in ancestors(leader.chain):
            return f"the transitions or first states of {leader.rv.name!r} depend on it"
        positions = [pt.arange(n) for n in leader.symbolic_shape]
        for factor in self.factors:
            if not (leader.chain and factor.variable is leader.rv):
                try:
                    _trace([factor.log_density, *factor.checks], local, positions)
                except Entangled as op:
                    return f"{factor.variable.name!r} combines several elements (through {op})"
        return None

    def is_pointwise(self, factor: Factor) -> bool:
        """Return whether the sites are the leading axes of a factor, with nothing to tie them."""
        [links] = _trace([factor.log_density], self.local, self._positions)
        return not self.joint and links == tuple(map(Link._make, enumerate(self._positions)))

    def _table(self, factor: Factor) -> TensorVariable:
        joint, local = np.arange(self.n_joint), np.arange(self.n_local)[None, :, None]
        pieces = [factor.log_density, *factor.checks]
        possible = self._evaluate(pieces, joint, local) > -np.inf
        # An impossible state has weight 0 and often an infinite gradient, whose product is NaN.
        # So the differentiated pass puts a possible state in its place, and is masked afterwards.
        kept = possible
        if self.joint:
            usable = possible.any(1).all(1)
            joint = pt.switch(usable, joint, usable.argmax())
            possible, kept = possible & usable[:, None, None], possible[joint]
        if self.local:
            local = pt.switch(kept, local, kept.argmax(1, keepdims=True))
        return pt.switch(possible, self._evaluate(pieces[:1], joint, local), -np.inf)

    def _evaluate(self, pieces: list[TensorVariable], joint: Any, local: Any) -> TensorVariable:
        """Return the table of a sum of tensors, at these rows of the joint and local values."""
        slots = self._joint_slots(joint)
        for hidden in self.local:
            value = pt.as_tensor(self.values[hidden] + hidden.states.start)[local]
            rows = (value.type.shape[0] or self.n_joint, self.n_local)
            value = pt.broadcast_to(value, (*rows, self.n_sites)).reshape((*rows, *self.shape))
            slots[hidden.slot] = self._typed(hidden, value)
        table = pt.zeros((self.n_joint, self.n_local, self.n_sites))
        all_links = _trace(pieces, self.local, self._positions)
        for piece, links in zip(_vectorize(pieces, slots), all_links, strict=True):
            linked = {axis + 2 for axis, _ in links or () if axis is not None}
            piece = piece.sum([a for a in range(2, piece.ndim) if a not in linked], keepdims=True)
            if links is None:
                table += flatten_last(piece[..., None], piece.ndim - 1) / self.n_sites
            else:
                table = self._add(table, piece, links)
        return pt.specify_shape(table, (self.n_joint, self.n_local, None))

    def _add(self, table: TensorVariable, piece: TensorVariable, links: Links) -> TensorVariable:
        """Add each element of `piece` to the site on which it depends."""
        flat = flatten_last(piece[..., None], piece.ndim - 1)
        if links == tuple(map(Link._make, enumerate(self._positions))):
            return table + flat
        site = pt.zeros((1,) * (piece.ndim - 2), dtype="int64")
        for length, (axis, index) in zip(self.shape, links, strict=True):
            order = [0 if a == axis else "x" for a in range(piece.ndim - 2)]
            site = site * length + index.dimshuffle(order)
        return table[:, :, site.ravel()].inc(flat)

    def _typed(self, hidden: Hidden, value: TensorVariable) -> TensorVariable:
        """Give `value` the variable's type after two leading axes, if it still fits the data."""
        shape = hidden.shape if hidden in self.joint else self.shape
        holds = [hidden.same_states, *map(pt.eq, hidden.symbolic_shape, shape)]
        message = (
            f"New data changed the states or shape of {hidden.rv.name!r}: call marginalize again."
        )
        value = Assert(message)(value.astype(hidden.slot.dtype), *holds)
        return pt.specify_shape(value, (None, None, *hidden.slot.type.shape))

    def _joint_slots(self, rows: Any) -> dict[TensorVariable, TensorVariable]:
        return {
            h.slot: self._typed(h, pt.as_tensor(self.values[h] + h.states.start)[rows][:, None])
            for h in self.joint
        }

    def table(self, factors: Sequence[Factor]) -> TensorVariable:
        """Return the table of a product of factors, but for the prior of the chain."""
        # A variable whose prior is not yet among them is not yet used: hold it at one state.
        held = np.zeros((self.n_joint, self.n_local, 1))
        for hidden, prior in self.priors.items():
            if prior not in factors:
                moved = self.values[hidden].reshape(len(self.values[hidden]), -1).any(1)
                held[(moved,) if hidden in self.joint else (slice(None), moved)] = -np.inf
        table = sum((self._tables[f] for f in factors if f in self._tables), pt.as_tensor(held))
        return pt.broadcast_to(table, (self.n_joint, self.n_local, self.n_sites))

    def chain_inputs(self, table: TensorVariable) -> list[TensorVariable]:
        """Return the arrays of the forward pass, with one chain per joint value and batch entry."""
        assert self.chain is not None
        k, lags = len(self.chain.states), self.chain.rv.owner.op.n_lags
        first, moves = self.chain.chain
        first, moves = flatten_last(first, lags), flatten_last(moves, lags + 1)
        moves = moves.reshape((*tuple(moves.shape)[:-1], k**lags, k))
        valid = is_distribution(first) & is_distribution(moves).all(-1)
        logs = [pt.switch(valid[..., None], _log(first), -np.inf), _log(moves)]
        batch, arrays = self.shape[:-1], []
        for log, core in zip(logs, [(k**lags,), (k**lags, k)], strict=True):
            log = pt.atleast_Nd(log, n=len(batch) + len(core))
            [log] = _vectorize([log], self._joint_slots(np.arange(self.n_joint)))
            arrays.append(
                pt.broadcast_to(log, (self.n_joint, 1, *batch, *core)).reshape((-1, *core))
            )
        if self.n_local > k:
            table = _log_sum(table.reshape((self.n_joint, k, -1, self.n_sites)), axis=2)
        return [*arrays, table.transpose(0, 2, 1).reshape((-1, self.shape[-1], k))]

    def log_density(self, factors: Sequence[Factor]) -> TensorVariable:
        """Return the log of the sum of a product of factors: per site, unless some are joint."""
        table = self.table(factors)
        if self.chain and self.priors[self.chain] in factors:
            density, _ = Forward(self.chain.rv.owner.op.n_lags)(*self.chain_inputs(table))
            density = density.reshape((self.n_joint, self.n_sites))
        else:
            density = _log_sum(table, axis=1)
        return _log_sum(density.sum(1), axis=0) if self.joint else density.reshape(self.shape)


def _trace(pieces: list[TensorVariable], local: list[Hidden], positions: list) -> list:
    links = tuple(map(Link._make, enumerate(positions)))
    return trace(pieces, {hidden.slot: links for hidden in local})


def _combinations(shapes: dict[Hidden, tuple[int, ...]]) -> tuple[int, dict[Hidden, np.ndarray]]:
    """Enumerate the values of arrays of these shapes together, the first varying slowest."""
    total = stride = math.prod(len(h.states) ** math.prod(s) for h, s in shapes.items())
    values = {}
    for hidden, shape in shapes.items():
        columns = np.empty((total, math.prod(shape)), dtype="int64")
        for column in columns.T:
            stride //= len(hidden.states)
            column[:] = np.arange(total) // stride % len(hidden.states)
        values[hidden] = columns.reshape(total, *shape)
    return total, values


def _vectorize(pieces: list[TensorVariable], slots: dict) -> list[TensorVariable]:
    """Return the pieces with the two leading axes of the slots' replacements."""
    memo = dict(slots)
    for node in toposort(pieces, blockers=list(slots)):
        if not any(x in memo for x in node.inputs):
            continue
        source, *keys = inputs = [memo.get(x, x) for x in node.inputs]
        if _is_lookup(node) and node.inputs[0] not in memo:
            # PyTensor would loop over the leading axes of mu[z], which is slow to compile.
            ndim = max(key.ndim for key in node.inputs[1:]) + 2
            for i, key in enumerate(keys):
                if node.inputs[i + 1] in memo:
                    keys[i] = pt.expand_dims(key, tuple(range(2, 2 + ndim - key.ndim)))
            outputs = [source[tuple(keys)]]
        else:
            outputs = vectorize_graph(node.outputs, dict(zip(node.inputs, inputs, strict=True)))
        memo.update(zip(node.outputs, outputs, strict=True))
    return [pt.atleast_Nd(memo.get(piece, piece), n=piece.ndim + 2) for piece in pieces]


def _is_lookup(node: Apply) -> bool:
    """Return whether a node indexes leading axes with integer arrays, and does nothing else."""
    return (
        isinstance(node.op, AdvancedSubtensor)
        and all(isinstance(entry, int) for entry in node.op.idx_list)
        and all(key.dtype != "bool" for key in node.inputs[1:])
    )


def _log(p: TensorVariable) -> TensorVariable:
    """Return a logarithm whose gradient at zero is zero."""
    return pt.switch(p > 0, pt.log(pt.switch(p > 0, p, 1)), -np.inf)


def _log_sum(x: TensorVariable, axis: int) -> TensorVariable:
    """Return a log-sum-exp whose gradient is zero where every term is impossible."""
    some = (x > -np.inf).any(axis, keepdims=True)
    total = pt.logsumexp(pt.switch(some, x, 0), axis=axis, keepdims=True)
    return pt.switch(some, total, -np.inf).squeeze(axis)
