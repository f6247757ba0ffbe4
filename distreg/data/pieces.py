"""Data in pieces: one in this process, or many on the workers of a Dask cluster."""

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from pickle import PickleBuffer
from typing import Any


class _Result:
    """A task's result that knows its size.

    Dask takes any object of ours for a few bytes, and would move it to its function.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        import cloudpickle

        arrays: list[PickleBuffer] = []
        rest = cloudpickle.dumps(self.value, protocol=5, buffer_callback=arrays.append)
        return len(rest) + sum(memoryview(array).nbytes for array in arrays)


def _call(function: Callable[..., Any], *args: Any) -> _Result:
    try:
        return _Result(function(*(x.value if isinstance(x, _Result) else x for x in args)))
    except ValueError as error:
        error.add_note("This was found in one partition, and counts the rows of that one only.")
        raise


class Pieces[T]:
    """Things that stay where they are, while functions go to them and small results come back.

    A function must not refer to the `Pieces`, or to anything else that is large. `others` each
    give a further argument for each piece.

    Parameters
    ----------
    items : sequence
        The things or, if `remote`, a ``dask.delayed`` of each.
    remote : bool
    """

    def __init__(self, items: Sequence[Any], remote: bool = False) -> None:
        self._items, self.remote = items, remote

    def __len__(self) -> int:
        return len(self._items)

    @property
    def only(self) -> T:
        """The one piece of data that are in this process."""
        (item,) = self._items
        return item

    def _sent(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return the function, or one that makes tasks which share a single copy of it."""
        if not self.remote:
            return function
        import dask

        shared = dask.delayed(function, traverse=False)
        return lambda *args: dask.delayed(_call)(shared, *args)

    def _results(self) -> list[T]:
        if not self.remote:
            return list(self._items)
        import dask

        return [result.value for result in dask.compute(*self._items)]

    def map[U](self, function: Callable[..., U], *others: Iterable[Any]) -> "Pieces[U]":
        """Apply a function to each piece. On a cluster that is done anew at each use."""
        return Pieces(list(map(self._sent(function), self._items, *others)), self.remote)

    def kept(self) -> "Pieces[T]":
        """Hold the pieces in memory. Dask makes one again if its worker is lost."""
        if not self.remote:
            return self
        import dask

        return Pieces(dask.persist(*self._items), remote=True)

    def where(self, wanted: Sequence[Any]) -> "Pieces[T]":
        """Return the pieces whose entry in `wanted` is true."""
        return Pieces(list(compress(self._items, wanted)), self.remote)

    def gather[U](self, function: Callable[..., U], *others: Iterable[Any]) -> list[U]:
        """Return a function of each piece."""
        return self.map(function, *others)._results()

    def reduce[U](self, function: Callable[[T], U], join: Callable[[U, U], U] = operator.add) -> U:
        """Join a function of each piece, in a fixed tree so that rounding never varies."""
        level, pair = self.map(function)._items, self._sent(join)
        while len(level) > 1:
            level = [*map(pair, level[::2], level[1::2]), *level[len(level) // 2 * 2 :]]
        return Pieces[U](level, self.remote)._results()[0]

    def regroup[U](
        self, selections: Sequence[Callable[[T], T]], join: Callable[..., U]
    ) -> "Pieces[U]":
        """Return a piece for each selection: the join of what it takes from every piece."""
        joined = self._sent(join)
        return Pieces([joined(*self.map(each)._items) for each in selections], self.remote)
