"""A whole run: every cell of every robot, written down as it is measured."""

import dataclasses
import sys
import time

from suite import machine, plan
from suite.cells import OK, UNBATCHED
from suite.growth import operation_counts
from suite.process import PeerProcess
from suite.reference import problem_of
from suite.results import Writer


def run(robots, peers, settings, out, scratch):
    """Write `results.json` to `out`, and what each peer prints to `out/logs`."""
    (out / "logs").mkdir(parents=True, exist_ok=True)
    header = {
        "machine": machine.describe(settings, peers),
        "settings": dataclasses.asdict(settings),
        "rules": plan.rules(settings),
        "robots": {
            robot.name: {"nv": robot.nv, "floating": robot.floating, "frame": robot.frame}
            for robot in robots
        },
        "peers": {name: {"label": e.label, "ours": e.ours} for name, e in peers.items()},
        "operations": operation_counts(settings.joints),
    }
    with Writer(out / "results.json", header) as writer, machine.pinned(settings.threads):
        for robot in robots:
            problem = problem_of(robot)
            processes = {
                name: PeerProcess(
                    entry,
                    problem,
                    settings,
                    scratch / robot.name / name,
                    out / "logs" / f"{name}.log",
                )
                for name, entry in peers.items()
            }
            try:
                _run_robot(robot, peers, processes, settings, writer)
            finally:
                for process in processes.values():
                    process.stop()


def _run_robot(robot, peers, processes, settings, writer):
    timed, measured, shown = {}, [], None

    def run_cell(cell):
        start, series = time.perf_counter(), cell._replace(batch=None)
        record = plan.refusal(cell, peers[cell.peer], robot, settings, timed.get(series))
        if record is None:
            record = processes[cell.peer].measure(cell)
            record = {**record, "spent_seconds": round(time.perf_counter() - start, 3)}
        if record["status"] == OK and "seconds" in record and cell.batch != UNBATCHED:
            timed[series] = (cell.batch, record["seconds"])
            measured.append(cell)
        writer.add({**cell._asdict(), **record})

    for cell in plan.cells_of(robot, peers, settings):
        if cell.algorithm != shown:
            shown = cell.algorithm
            print(time.strftime("%X"), robot.name, shown, file=sys.stderr, flush=True)
        run_cell(cell)
    for cell in plan.later_rounds(measured, settings):
        run_cell(cell)
    if "fused" in peers:
        processes["fused"].stop()
        for cell in plan.cached_cells(robot, settings):
            run_cell(cell)
