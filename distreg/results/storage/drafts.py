"""Write a file so that a failure leaves nothing behind, and never reaches the HDF5 library."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class Draft(io.RawIOBase):
    """A file on which no write fails, as far as its writer can tell.

    HDF5 cannot recover from a failed write: closing the file then crashes the interpreter. So from
    the first failure on, what it writes is held in memory, where it can read it back. The writer
    calls `check` between its steps, which keeps that to the size of one step.
    """

    def __init__(self, file: io.FileIO) -> None:
        self._file, self._position, self._size = file, 0, 0
        self._failure: BaseException | None = None
        self._held: list[tuple[int, bytes]] = []

    def check(self) -> None:
        """Raise the error of the first write that failed, if one has."""
        if self._failure is not None:
            raise self._failure

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:  # noqa: D102
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def write(self, buffer: Any) -> int:  # noqa: D102
        data, done = memoryview(buffer).cast("B"), 0
        try:
            self._file.seek(self._position)
            while self._failure is None and done < len(data):
                done += self._file.write(data[done:])
        except (OSError, KeyboardInterrupt) as failure:
            self._failure = failure
        if done < len(data):
            self._held.append((self._position, bytes(data)))
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def readinto(self, buffer: Any) -> int:  # noqa: D102
        data, start = memoryview(buffer).cast("B"), self._position
        self._file.seek(start)
        found = self._file.readinto(data) or 0
        data[found:] = bytes(len(data) - found)
        for at, held in self._held:
            first, last = max(at, start), min(at + len(held), start + len(data))
            if first < last:
                data[first - start : last - start] = held[first - at : last - at]
        self._position += len(data)
        return len(data)

    def truncate(self, size: int | None = None) -> int:  # noqa: D102
        self._size = self._position if size is None else size
        try:
            self._file.truncate(self._size)
        except OSError as failure:
            self._failure = self._failure or failure
        return self._size


@contextmanager
def replacing(path: Path) -> Iterator[Draft]:
    """Yield a draft, which takes the place of `path` once it is whole and on disk."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {path}, which is a folder or a device. Name a file.")
    # Renaming over a file needs no permission to write to it.
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot save to {path}, which is read-only.")
    try:
        with tempfile.TemporaryDirectory(prefix=".distreg-", dir=target.parent) as folder:
            place = Path(folder, "draft")
            with io.FileIO(place, "w+") as file:
                draft = Draft(file)
                yield draft
                draft.check()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, place)
            place.replace(target)
    except OSError as error:
        reason = error.strerror or error
        message = f"Cannot save to {path}: {reason}. The fit and any earlier file are unchanged."
        raise OSError(error.errno, message) from error
