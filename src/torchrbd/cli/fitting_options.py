"""What `identify`, `calibrate` and `excite` have in common."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from torchrbd.api.load import load
from torchrbd.api.toolkit import Model, constants_of
from torchrbd.cli.options import Choice, printable
from torchrbd.errors import ArgumentError, IdentificationWarning, warn
from torchrbd.io.atomic import check_destination

_RECORDINGS = (".csv", ".tsv", ".bag", ".db3", ".mcap")
_SLACK = 0.05  # in rad or m: a real joint can rest a little beyond its limit


class AngleUnit(Choice):
    rad = "rad"
    deg = "deg"


def option(text: str, metavar: str | None = None, panel: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False, rich_help_panel=panel)


Out = Annotated[Path | None, option("Write the fitted URDF here.")]
Force = Annotated[bool, typer.Option("--force", help="Write it even if the fit is poor.")]
Details = Annotated[bool, typer.Option("--details", help="Print every parameter.")]
Joints = Annotated[list[str] | None, option("Fit only these joints.", "JOINT,...")]
Columns = Annotated[list[str] | None, option("Name a column, as in q_elbow=enc3.", "ROLE=HEADING")]
Lock = Annotated[list[str] | None, option("Hold a joint still, in rad or m.", "JOINT=POSITION")]
Angles = Annotated[AngleUnit | None, option("For headings without a unit.")]
PriorWidth = Annotated[float, typer.Option(help="Above 1, trust the file less.")]
Holdout = Annotated[bool, typer.Option(help="Keep a quarter of the data for testing.")]


def names(given: list[str] | None, known: list[str]) -> list[str] | None:
    """Names from repeated options, or separated by commas."""
    groups = ([text] if text in known else map(str.strip, text.split(",")) for text in given or [])
    return [name for group in groups for name in group] or None


def pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    found = {}
    for text in given or []:
        name, _, value = text.partition("=")
        if not value:
            raise ArgumentError(f"{flag} takes NAME=VALUE, not {text!r}.")
        found[name.strip()] = value.strip()
    return found


def numbers(flag: str, given: list[str] | None) -> dict[str, float]:
    """From `JOINT=NUMBER`, in repeated options or separated by commas."""
    parts = [
        x for text in given or [] for x in (text.split(",") if text.count("=") > 1 else [text])
    ]
    return {name: number(flag, text, "JOINT=NUMBER") for name, text in pairs(flag, parts).items()}


def number(flag: str, text: str, form: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ArgumentError(f"{flag} takes {form}, and {text!r} is no finite number.")


def locks_beyond_limits(model: Model) -> list[str]:
    """A message for each joint that is locked where it cannot be, as by an angle in degrees."""
    return [
        f"--lock holds {x.name!r} at {x.locked[0]:g}, outside its limits, {x.lower:g} to "
        f"{x.upper:g}. It takes rad or m."
        for x in constants_of(model).description.joints
        if x.locked
        and x.nq == 1
        and x.lower < x.upper
        and not x.lower - _SLACK <= x.locked[0] <= x.upper + _SLACK
    ]


def load_fixed(robot: str, mimic: bool | None, lock: list[str] | None) -> Model:
    """With a fixed base, and the joints of `--lock` held."""
    model = load(robot, floating_base=False, mimic=mimic, locked_joints=numbers("--lock", lock))
    if faults := locks_beyond_limits(model):
        raise ArgumentError(faults[0])
    return model


def check_outputs(robot: str, inputs: list[Path], outputs: Mapping[str, Path | None]) -> None:
    """No output may overwrite a log or another output, and only the first the robot's file."""
    taken = {path.expanduser().resolve(): "the log" for path in inputs}
    for flag, path in outputs.items():
        if path:
            target = check_destination(path)
            if what := taken.get(target) or taken.get(target.parent):
                raise ArgumentError(f"{flag} {path} would overwrite {what}.")
            if target.exists() and target.suffix.lower() in _RECORDINGS:
                raise ArgumentError(f"{flag} {path} would overwrite what looks like a recording.")
            taken[target] = "the fitted URDF"
        taken.setdefault(Path(robot).expanduser().resolve(), "the robot's file")


def is_the_source(out: Path | None, robot: str) -> bool:
    return bool(out and check_destination(out) == Path(robot).expanduser().resolve())


def report_flaw(flaw: str | None, out: Path | None, robot: str, force: bool) -> None:
    """Say why a fit is poor, if it is. That is an error where it kept `out` from being written."""
    if flaw and out and not force:
        what = f"{out} is not written"
        if is_the_source(out, robot):
            what = "the robot's own file is left as it was"
        raise ArgumentError(
            f"The fit is poor, so {what}: {flaw}. Add --force to write it regardless."
        )
    if flaw:
        print(printable(f"The fit is poor: {flaw}."))


@contextmanager
def collected() -> Iterator[list[str]]:
    """Notes and warnings, kept for the report and shown at the end, after a failure too."""
    notes: list[str] = []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", IdentificationWarning)
            warnings.showwarning = lambda message, *_, **__: notes.append(str(message))
            yield notes
    finally:
        notes[:] = dict.fromkeys(notes)
        for note in notes:
            warn(printable(note), IdentificationWarning)


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda share: bar.update(task, completed=share)


def step(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
