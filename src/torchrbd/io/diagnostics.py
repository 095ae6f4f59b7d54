"""What loads but deserves a second look, gathered into one warning per file."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from torchrbd.errors import ModelWarning, quoted, warn
from torchrbd.model.description import Link

# Relative to the largest moment. A rod or a plate lies on the boundary, and files are rounded.
_SLACK = 1e-6
# kg m². CAD exporters write noise of either sign where they mean zero.
_NOISE = 1e-15
_MOST_NOTES = 8


def about_inertias(links: Sequence[Link]) -> list[str]:
    """A sentence for each way in which some links' inertias belong to no real body."""
    least, middle, most = np.linalg.eigvalsh(np.array([link.inertia for link in links])).T
    slack = _SLACK * np.abs(most) + _NOISE
    negative = least < -slack
    lopsided = ~negative & (least + middle < most - slack)
    faults = {"has a negative principal moment": negative}
    faults["breaks the triangle inequality"] = lopsided
    return [
        f"The inertia of {quoted(link.name for link in compress(links, found))} {fault}, "
        "as no real body's does; it is used as written."
        for fault, found in faults.items()
        if found.any()
    ]


def report(label: str, notes: Sequence[str]) -> None:
    """Issue `notes`, if any, as one warning attributed to the caller of the library."""
    if not notes:
        return
    message = " ".join(notes[:_MOST_NOTES])
    if len(notes) > _MOST_NOTES:
        message += f" And {len(notes) - _MOST_NOTES} more."
    warn(f"{label}: {message}", ModelWarning)
