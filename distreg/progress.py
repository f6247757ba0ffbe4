"""Progress bars."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def bar(label: str, total: int, shown: bool, items: Iterable[Any] | None = None) -> tqdm:
    """Return a bar that vanishes when done. Being text, it needs no widgets in a notebook."""
    # A notebook colours whatever comes on stderr as an error.
    stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr
    layout = "{desc} {percentage:3.0f}%|{bar:30}| {elapsed}<{remaining}"
    options = {"disable": not shown, "leave": False, "bar_format": layout}
    return tqdm(items, desc=label, total=total, file=stream, **options)
