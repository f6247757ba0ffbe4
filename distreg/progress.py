"""Progress bars."""

import sys
import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

# Seconds. Work that is usually quick shows its bar only once it has taken this long.
PATIENCE = 3.0


def bar(
    label: str, total: int, shown: bool, items: Iterable[Any] | None = None, delay: float = 0.0
) -> tqdm:
    """Return a bar that vanishes when done. Being text, it needs no widgets in a notebook."""
    # A notebook colours whatever comes on stderr as an error.
    stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr
    layout = "{desc} {percentage:3.0f}%|{bar:30}| {elapsed}<{remaining}"
    options: dict[str, Any] = {"leave": False, "bar_format": layout, "delay": delay}
    if not shown:  # Otherwise tqdm decides, and so heeds TQDM_DISABLE.
        options["disable"] = True
    return tqdm(items, desc=label, total=total, file=stream, **options)


def bar_if_slow(label: str, total: int) -> tqdm:
    """Return a bar that appears only if the work is slow, and never from a worker's thread."""
    in_front = threading.current_thread() is threading.main_thread()
    return bar(label, total, in_front, delay=PATIENCE)
