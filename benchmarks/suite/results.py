"""The JSON of a run: a header, and under "cells" one record for each cell."""

import json
import os
import statistics

from suite.cells import OK, Cell
from suite.settings import Settings

_END = b"\n]}\n"


class Writer:
    """The file is complete JSON after every record, so an interrupted run loses nothing."""

    def __init__(self, path, header):
        self._file, self._separator = path.open("wb", buffering=0), b"\n"
        self._file.write(json.dumps(header)[:-1].encode() + b', "cells": [' + _END)

    def add(self, record):
        self._file.seek(-len(_END), os.SEEK_END)
        self._file.write(self._separator + json.dumps(record).encode() + _END)
        self._separator = b",\n"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._file.close()


def _with_rounds_merged(records):
    cells, rounds = {}, {}
    for record in records:
        cell = Cell(*map(record.get, Cell._fields))
        if cell.mode != "again":
            cells[cell] = record
            continue
        cell = cell._replace(mode="forward")
        if record["status"] != OK:  # one wrong answer spoils the cell
            cells[cell] = record
        elif cells[cell]["status"] == OK:
            rounds.setdefault(cell, [cells[cell]["seconds"]]).append(record["seconds"])
            cells[cell] = {**cells[cell], "seconds": statistics.median(rounds[cell])}
    return cells


class Results:
    def __init__(self, path):
        content = json.loads(path.read_text())
        self.machine, self.rules = content["machine"], content["rules"]
        self.robots, self.peers = content["robots"], content["peers"]
        self.operations, self.settings = content["operations"], Settings(**content["settings"])
        self.batch = self.settings.main_batch
        self.cells = _with_rounds_merged(content["cells"])
        if reached := {cell.robot for cell in self.cells}:  # the run may have been interrupted
            self.robots = {name: robot for name, robot in self.robots.items() if name in reached}

    def label(self, peer):
        return self.peers[peer]["label"]

    def value(self, cell, field="seconds"):
        """None unless the cell was measured."""
        record = self.cells.get(cell, {})
        return record.get(field) if record.get("status") == OK else None

    def row(self, peer, algorithm, dtype, batch=None, mode="forward"):
        """The cells of all robots, by default at the main batch."""
        batch = self.batch if batch is None else batch
        return [Cell(robot, peer, algorithm, dtype, batch, mode) for robot in self.robots]

    def mean(self, cells):
        """The geometric mean of some cells' seconds; None unless all were measured."""
        values = [self.value(cell) for cell in cells]
        return statistics.geometric_mean(values) if values and all(values) else None

    def ratio(self, cells, others):
        """How many times as long `cells` take as `others`; None unless all were measured."""
        above, below = self.mean(cells), self.mean(others)
        return above / below if above and below else None
