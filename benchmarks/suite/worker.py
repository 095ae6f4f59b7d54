"""A peer's own process. It loads one robot, then measures each cell that it is sent."""

import gc
import importlib
import sys
import traceback
from multiprocessing.connection import Connection

from suite import memory
from suite.cells import ERROR, OK, UNSUPPORTED, left_out
from suite.measure import measure
from suite.peers.base import Unsupported


def serve(connection):
    adapter, problem, settings = connection.recv()
    try:
        module, name = adapter.split(":")
        peer = getattr(importlib.import_module(module), name)(problem.robot, settings)
    except Exception as error:
        connection.send(_failure(error))
        return
    gc.freeze()  # or each collection would walk through the whole library
    connection.send({"status": OK})
    while True:
        cell = connection.recv()
        try:
            record = _run(peer, problem, cell, settings)
        except Exception as error:
            record = _failure(error)
        if cell.batch >= settings.main_batch:
            memory.release()  # the other peers' processes are waiting, and need it
        connection.send(record)


def _run(peer, problem, cell, settings):
    if cell.mode == "floor":
        from suite.floors import floors

        return floors(peer, problem, cell, settings)
    with_memory = cell.batch == settings.main_batch and cell.mode in ("forward", "backward")
    return measure(peer, problem, cell, settings.seconds_for(cell), with_memory)


def _failure(error):
    if isinstance(error, Unsupported):
        return left_out(UNSUPPORTED, str(error))
    traceback.print_exception(error)
    first_line = str(error).strip().partition("\n")[0]
    return left_out(ERROR, f"{type(error).__name__}: {first_line[:100]}")


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):  # the run has ended
        sys.exit()
