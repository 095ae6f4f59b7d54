"""Time torchrbd beside other libraries, and write results.json, report.md and two plots.

Each peer runs in its own process, on the same states and cores, and is timed only where its answer
is Pinocchio's. The suite needs the dev extra; benchmarks/requirements.txt adds the other peers.
The paper's five robots are known by their file names, and get its base and its frame.
"""

import argparse
import importlib.util
import math
import tempfile
from pathlib import Path

from suite.cells import ALGORITHMS, DTYPES
from suite.peers import PEERS
from suite.results import Results
from suite.settings import Settings


def main(arguments=None):
    parser = _parser()
    options = parser.parse_args(arguments)
    path = options.out / "results.json"
    if options.report_only == bool(options.robots):
        parser.error("give either robots or --report-only")
    if options.report_only and not path.is_file():
        parser.error(f"{path} does not exist")
    for module in ("matplotlib", *(["pinocchio"] if options.robots else [])):
        if importlib.util.find_spec(module) is None:
            parser.error(f"{module} is needed: pip install pin matplotlib")
    if options.robots:
        _measure(options, parser.error)
    from suite.report import write_report

    write_report(Results(path), options.out)
    print(f"Wrote {options.out / 'report.md'}")


def _measure(options, refuse):
    # Imported late: --help and --report-only need no PyTorch.
    import torch

    import torchrbd as rbd
    from suite import machine, robots, runner

    if options.device == "cuda" and not torch.cuda.is_available():
        refuse("--device cuda needs an NVIDIA GPU and a CUDA build of PyTorch")
    threads = options.threads or min(Settings.threads, machine.cores())
    if threads > machine.cores():
        refuse(f"--threads is {threads}, but there are {machine.cores()} cores")
    with tempfile.TemporaryDirectory(prefix="torchrbd-suite-") as folder:
        scratch = Path(folder)
        try:
            chosen = [
                robots.describe(file, scratch, options.floating_base, options.frame)
                for file in robots.files_in(options.robots)
            ]
            options.out.mkdir(parents=True, exist_ok=True)
        except (robots.BadRobot, rbd.Error, OSError) as error:
            refuse(str(error))
        names = [robot.name for robot in chosen]
        settings = Settings(
            algorithms=tuple(name for name in ALGORITHMS if name in options.algorithms),
            dtypes=tuple(name for name in DTYPES if name in options.dtypes),
            batches=tuple(sorted(set(options.batches))),
            joints=tuple(sorted(set(options.joints))),
            device=options.device,
            threads=threads,
            seconds=options.seconds,
            rounds=options.rounds,
            timeout=options.timeout,
            full=options.full,
            compiled_robot="go2" if "go2" in names else names[0],
        )
        peers = {name: entry for name, entry in PEERS.items() if name in options.peers}
        try:
            runner.run(chosen, peers, settings, options.out, scratch)
        except KeyboardInterrupt:
            raise SystemExit("Interrupted. --report-only reports what was measured.") from None


def _positive(kind):
    def positive_number(text):
        if not 0 < (number := kind(text)) < math.inf:
            raise ValueError
        return number

    return positive_number


def _parser():
    parser = argparse.ArgumentParser(prog="python benchmarks/suite", description=__doc__)
    add, count, duration = parser.add_argument, _positive(int), _positive(float)
    add("robots", nargs="*", metavar="ROBOT", help="a URDF file, or a folder of them")
    add("--out", type=Path, required=True, metavar="FOLDER", help="its results are replaced")
    add("--report-only", action="store_true", help="measure nothing; read FOLDER/results.json")
    add("--floating-base", action=argparse.BooleanOptionalAction, help="default: fixed")
    add("--frame", metavar="LINK", help="for FK and the Jacobian; default: the deepest link")
    for flag, names in (("--peers", PEERS), ("--algorithms", ALGORITHMS), ("--dtypes", DTYPES)):
        add(flag, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    add("--batches", nargs="+", type=count, default=Settings.batches, metavar="N")
    add(
        "--joints",
        nargs="*",
        type=count,
        default=Settings.joints,
        metavar="N",
        help="sizes of the generated robots whose operations are counted",
    )
    add("--device", choices=("cpu", "cuda"), default="cpu", help="CPU-only peers stay on the CPU")
    add("--threads", type=count, metavar="N", help=f"default: {Settings.threads}")
    add("--seconds", type=duration, default=Settings.seconds, help="of timing for each cell")
    add("--rounds", type=count, default=Settings.rounds, help="for the fused backend and Pinocchio")
    add("--timeout", type=duration, default=Settings.timeout, help="seconds until a peer has hung")
    add("--full", action="store_true", help="leave no cell out to save time; this takes hours")
    return parser
