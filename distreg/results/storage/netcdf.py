"""The layout of the file: draws that xarray and ArviZ read, and a group that describes the rest."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from distreg.draws.draws import Draws
from distreg.errors import DistregError
from distreg.model.unknowns import sampler_stats
from distreg.results.storage.codec import Decoder, Encoder
from distreg.results.storage.drafts import Draft, replacing
from distreg.results.storage.upgrades import STEPS, upgrade
from distreg.terms.variables import Variable

FORMAT_VERSION = max(STEPS) + 1

_SAMPLE = ("chain", "draw")
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_NAME_LENGTH = 60  # characters; netCDF allows 256 bytes


class FileFormatError(DistregError, ValueError):
    """A file that is not a saved fit, is damaged, or comes from a newer version."""


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)


def _add_name(taken: set[str], wanted: str) -> str:
    """Return an unused name that netCDF allows. The description keeps the true one."""
    name = stem = _printable(wanted).replace("/", "\N{DIVISION SLASH}")[:_NAME_LENGTH].rstrip()
    while name in taken:
        name = f"{stem}_{len(taken)}" if name == stem else f"{name}_"
    taken.add(name)
    return name


def _add_draws(
    draft: Draft,
    group: Any,
    arrays: Mapping[str, Any],
    coords: Mapping[str, Mapping[str, Sequence[str]]],
) -> dict[int, str]:
    """Write the arrays that `coords` names. Return their paths, by `id`."""
    import h5py

    places, taken = {}, set(_SAMPLE)
    for name, labels in coords.items():
        array, dims = arrays[name], []
        for dim, size in zip((*_SAMPLE, *labels), array.shape, strict=True):
            dims.append(dim if dim in _SAMPLE else _add_name(taken, dim))
            if dims[-1] not in group.dimensions:
                group.dimensions[dims[-1]] = size
                ticks = np.arange(size) if dim in _SAMPLE else [*map(_printable, labels[dim])]
                dtype = np.int64 if dim in _SAMPLE else h5py.string_dtype()
                group.create_variable(dims[-1], dims[-1:], dtype)[:] = ticks
        flags, name = array.dtype == bool, _add_name(taken, name)
        variable = group.create_variable(
            name, dims, np.int8 if flags else array.dtype, fletcher32=True
        )
        # By chain, since HDF5 first copies what is not contiguous, as many groups' effects are not.
        for chain, draws in enumerate(array):
            variable[chain] = draws
            draft.check()
        if flags:
            variable.attrs["dtype"] = "bool"  # xarray's convention
        places[id(array)] = f"{group.name}/{name}"
    return places


def write(
    path: Path, content: Any, draws: Draws, variables: Sequence[Variable], facts: Mapping[str, str]
) -> None:
    """Write `content`, with its `draws` as named variables and `facts` as attributes."""
    import h5netcdf

    with replacing(path) as draft, h5netcdf.File(draft, "w") as file:
        file.attrs.update({name: _printable(text) for name, text in facts.items()})
        file.attrs.update(distreg_format=FORMAT_VERSION, distreg_version=version("distreg"))
        coords = {variable.name: variable.coords for variable in variables}
        places = _add_draws(draft, file.create_group("posterior"), draws.values, coords)
        if stats := sampler_stats(draws):
            group = file.create_group("sample_stats")
            places |= _add_draws(draft, group, stats, {name: {} for name in stats})
        encoder = Encoder(places)
        description = json.dumps({"content": encoder.encode(content), "records": encoder.records})
        group = file.create_group("distreg")
        parts: dict[str, Any] = {"description": description.encode(), "arrays": encoder.pool}
        for name, data in parts.items():
            group.dimensions[f"{name}_byte"] = len(data)
            values = np.frombuffer(data, np.uint8)
            group.create_variable(name, [f"{name}_byte"], data=values, fletcher32=True)
            draft.check()


def _variable(file: Any, path: str) -> np.ndarray:
    """Read a variable that lies in the file itself; HDF5 can also point to other files."""
    import h5py

    node = file
    for name in path.strip("/").split("/"):
        if not isinstance(node.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"it lacks the variable {path!r:.80}")
        node = node[name]
    if node.external or node.is_virtual or node.nbytes > node.id.get_storage_size():
        raise ValueError(f"it does not hold all of the variable {path!r:.80}")
    return node[()]


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    """Yield what `write` was given. A failure to make sense of it becomes a `FileFormatError`."""
    import h5py

    foreign = f"{path} is not a saved distreg fit. load reads only what Fit.save wrote"
    with path.open("rb") as stream:
        start, origin = stream.read(len(_SIGNATURE)), ""
        if not _SIGNATURE.startswith(start):
            raise FileFormatError(f"{foreign}{', and no pickle' * start.startswith(b'\x80')}.")
        try:
            with h5py.File(stream, "r") as file:
                if "distreg_format" not in file.attrs:
                    raise FileFormatError(f"{foreign}; try xarray.open_datatree.")
                number, writer = file.attrs["distreg_format"].item(), file.attrs["distreg_version"]
                if writer != version("distreg"):
                    origin = f" It was saved by distreg {writer:.20}; if that is newer, upgrade."
                if number > FORMAT_VERSION:
                    raise FileFormatError(
                        f"{path} has format version {number}, from the newer distreg {writer:.20}. "
                        f"This one reads up to version {FORMAT_VERSION}: upgrade distreg."
                    )
                read = partial(_variable, file)
                description = upgrade(json.loads(read("distreg/description").tobytes()), number)
                decoder = Decoder(description["records"], read("distreg/arrays"), read)
                content = decoder.decode(description["content"])
            yield content
        except (DistregError, ImportError, MemoryError):
            raise
        except Exception as error:
            raise FileFormatError(
                f"{path} is cut off or damaged ({error}). Copy or save it again.{origin}"
            ) from error
