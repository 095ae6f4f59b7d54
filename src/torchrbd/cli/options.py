"""What the commands have in common."""

from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchrbd.api.dynamics import aba, crba, rnea
from torchrbd.api.kinematics import forward_kinematics, jacobian
from torchrbd.api.toolkit import Model, constants_of
from torchrbd.errors import warn


class Choice(str, Enum):
    """An option's values, which print as they are typed."""

    __str__ = str.__str__


class Dtype(Choice):
    float32 = "float32"
    float64 = "float64"

    def to_torch(self) -> torch.dtype:
        return torch.float32 if self is Dtype.float32 else torch.float64


class Algorithm(Choice):
    forward_kinematics = "forward_kinematics"
    jacobian = "jacobian"
    rnea = "rnea"
    crba = "crba"
    aba = "aba"


Robot = Annotated[str, typer.Argument(help="A robot's file, or arm7 or spined_quadruped.")]
FloatingBase = Annotated[
    bool | None,
    typer.Option(
        "--floating-base/--fixed-base", help="Free or weld the root. Default: as in the file."
    ),
]
Mimic = Annotated[
    bool | None, typer.Option("--mimic/--no-mimic", help="Couple mimic joints, or not.")
]
Frame = Annotated[
    str | None, typer.Option(help="The frame for kinematics. Default: the deepest link.")
]
Precision = Annotated[Dtype, typer.Option(help="The precision.")]
PackageDirs = Annotated[
    list[Path] | None, typer.Option(help="A folder with meshes or packages. May be repeated.")
]
Replace = Annotated[bool, typer.Option("--force", help="Replace it if it exists.")]


def frame_for(algorithm: Algorithm, model: Model, frame: str | None) -> str:
    if frame and algorithm not in (Algorithm.forward_kinematics, Algorithm.jacobian):
        warn(f"--frame has no effect on {algorithm}, which is of the whole robot.", UserWarning)
    return frame or deepest_link(model)


def deepest_link(model: Model) -> str:
    """The first link that has the most moving joints between it and the world."""
    depths = {-1: 0}
    for number, link in enumerate(constants_of(model).description.links):
        depths[number] = depths[link.parent] + sum(joint.moves for joint in link.joints)
    return model.link_names[max(range(len(depths) - 1), key=depths.__getitem__)]


def as_call(algorithm: Algorithm, model: Model, frame: str) -> Callable[[Any, Any, Any], Any]:
    """An algorithm as a function of `q`, `v` and a third vector, which is `a` or `tau`."""
    calls: dict[Algorithm, Callable[[Any, Any, Any], Any]] = {
        Algorithm.forward_kinematics: lambda q, v, a: forward_kinematics(model, q, frame),
        Algorithm.jacobian: lambda q, v, a: jacobian(model, q, frame),
        Algorithm.rnea: lambda q, v, a: rnea(model, q, v, a),
        Algorithm.crba: lambda q, v, a: crba(model, q),
        Algorithm.aba: lambda q, v, tau: aba(model, q, v, tau),
    }
    return calls[algorithm]


def printable(text: str) -> str:
    """Text from a user's file, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_table(headings: list[str], rows: list[list[str]], text_columns: int = 1) -> None:
    """Print a table at its natural width. Columns after the first `text_columns` are numbers."""
    table = Table(box=None, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(heading, justify="left" if place < text_columns else "right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=10_000).print(table)
