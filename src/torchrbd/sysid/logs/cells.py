"""Numbers and dates from the cells of a sheet."""

import math
import re
import sys
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from torchrbd.errors import LogFileError, require
from torchrbd.sysid.parameters import Floats

_ABSENT = ("", "nan", "na", "n/a", "#n/a", "#nv", "#n/d", "null", "none")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?\d{1,3}(?:([ ',.\u00a0\u202f])\d{3})(?:\1\d{3})*(?!\1)[.,]\d+")


class Cells:
    """Reads the cells of one file, which must keep to one decimal mark."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._marks: dict[str, tuple[int, str]] = {}
        """Where each decimal mark was first seen."""

    def numbers(
        self, batch: Sequence[tuple[int, list[str]]], headings: Sequence[str], clock: int | None
    ) -> Floats:
        """`(rows, headings)`, with NaN for empty cells. The column `clock` may hold dates."""
        cells = [cell for _, picked in batch for cell in picked]
        text = "".join(cells)
        marks = {mark for mark in ".," if mark in text}
        # Most batches are plain. The first, and any that is not, goes cell by cell.
        if marks <= self._marks.keys() and "_" not in text and text.isascii():
            try:
                plain = [cell.replace(",", ".") for cell in cells] if "," in marks else cells
                numbers = np.array(list(map(float, plain))).reshape(len(batch), -1)
                if not np.isinf(numbers).any():
                    return numbers
            except ValueError:
                pass
        return np.array(
            [
                [self._cell(row, headings[k], cell, k == clock) for k, cell in enumerate(own)]
                for row, own in batch
            ]
        )

    def _cell(self, row: int, heading: str, cell: str, may_be_date: bool) -> float:
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        if text.casefold() in _ABSENT:
            return math.nan
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        number = text.replace(",", ".")
        if _NUMBER.fullmatch(number) and math.isfinite(float(number)):
            for mark, other in (".,", ",."):
                if mark in text:
                    self._marks.setdefault(mark, (row, text))
                    if other in self._marks:
                        before, example = self._marks[other]
                        raise self._error(
                            row, heading, f"{text!r} has another decimal mark than {example!r} in "
                            f"row {before}. Use one mark, and none for thousands."
                        )  # fmt: skip
            return float(number)
        if may_be_date:
            try:
                moment = _read_date(f"2000-01-01 {text}" if text[2:3] == ":" else text)
                return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
            except ValueError:
                pass
        raise self._error(row, heading, f"expected a number, not {cell[:80]!r}.")

    def _error(self, row: int, heading: str, message: str) -> LogFileError:
        return LogFileError(f"{self._path}, row {row}, column {heading!r}: {message}")


def _read_date(text: str) -> datetime:
    if sys.version_info >= (3, 11):
        return datetime.fromisoformat(text)
    # Python 3.10 reads only what it writes itself: no "Z", and no nanoseconds.
    moment: datetime = require("dateutil.parser", "sysid", "Reading dates").isoparse(text)
    return moment
