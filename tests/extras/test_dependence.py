"""What the analysis claims, against changing one element at a time."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from distreg.extras.dependence import Entangled, Link, trace

A = np.random.default_rng(0).normal(size=(3, 3, 3))
T = pt.as_tensor(A)
ORDER = np.array([2, 0, 0])
SEPARATE = {
    "transposed": lambda z: T[0, 0][z].T * A[0],
    "index in the middle": lambda z: T[:, z].sum(-1),
    "indices apart": lambda z: T[z, :, ORDER],
    "own column": lambda z: T[0][pt.arange(3), z] + z,
    "sliced and gathered": lambda z: z[1:, ORDER],
    "long format": lambda z: z[ORDER, ORDER[::-1]],
    "masked": lambda z: z[np.array([True, False, True])],
    "one row": lambda z: z[1] * A[0],
    "one row kept": lambda z: z[:1] * A[0],
    "stacked": lambda z: pt.special.softmax(pt.stack([z, 1.0 - z]), axis=0).cumsum(0),
    "product": lambda z: T[0][z] @ A[1],
    "broadcast": lambda z: pt.broadcast_to(z, (2, 3, 3)),
}
MIXED = {
    "transposed": lambda z: z + z.T,
    "lagged": lambda z: z[1:] + z[:-1],
    "first row": lambda z: z + z[:1],
    "gathered": lambda z: z + z[ORDER],
    "summed": lambda z: z.sum(0),
    "cumulative": lambda z: z.cumsum(1),
    "softmax": lambda z: pt.special.softmax(z * 1.0, axis=1),
    "product": lambda z: z @ A[0],
    "own index": lambda z: z[z[0]],
    "joined": lambda z: pt.concatenate([z, z])[1:4] + z,
    "sorted": lambda z: pt.sort(z),
    "reshaped": lambda z: z.T.reshape((3, 3)) + z,
}


def analyse(function):
    z = pt.tensor(dtype="int64", shape=(3, 3))
    output = function(z)
    return z, output, trace([output], {z: (Link(0, pt.arange(3)), Link(1, pt.arange(3)))})[0]


@pytest.mark.parametrize("name", SEPARATE)
def test_an_element_changes_only_what_is_linked_to_it(name):
    z, output, links = analyse(SEPARATE[name])
    compute = pytensor.function([z], [output, *(link.index for link in links)])
    base, *indices = compute(np.zeros((3, 3), int))
    grid = np.indices(base.shape)
    read = [
        i if link.axis is None else i[grid[link.axis]]
        for link, i in zip(links, indices, strict=True)
    ]
    for site in np.ndindex(3, 3):
        value = np.zeros((3, 3), int)
        value[site] = 1
        linked = np.broadcast_to((read[0] == site[0]) & (read[1] == site[1]), base.shape)
        changed = compute(value)[0] != base
        assert not changed[~linked].any()
        assert changed.any() == linked.any()


@pytest.mark.parametrize("name", MIXED)
def test_mixing_is_seen(name):
    with pytest.raises(Entangled):
        analyse(MIXED[name])
