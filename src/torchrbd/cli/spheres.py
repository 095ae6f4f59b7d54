"""`torchrbd spheres`: fit collision spheres, and save them in a URDF."""

from pathlib import Path
from typing import Annotated

import torch
import typer

from torchrbd.api.load import load
from torchrbd.cli.options import PackageDirs, Replace, Robot, print_table, printable
from torchrbd.collision import loading
from torchrbd.collision.fitting.budget import TOLERANCE
from torchrbd.collision.shapes import Shapes
from torchrbd.errors import ArgumentError
from torchrbd.io.atomic import check_destination, write_atomically
from torchrbd.io.geometry.packages import as_folders
from torchrbd.io.reader import document_of
from torchrbd.io.spherized import check_urdf, with_spheres
from torchrbd.io.xacro import finding_in


def spheres(
    robot: Robot,
    out: Annotated[Path | None, typer.Option(help="The URDF to write.")] = None,
    force: Replace = False,
    max_spheres: Annotated[
        int | None, typer.Option(help="The budget for the whole robot. Default: 100.")
    ] = None,
    tolerance: Annotated[
        float, typer.Option(help="How far in m a surface may lie outside the spheres.")
    ] = TOLERANCE,
    srdf: Annotated[Path | None, typer.Option(help="An SRDF, for the pairs to check.")] = None,
    package_dir: PackageDirs = None,
    xacro_arg: Annotated[
        list[str] | None, typer.Option(help="A xacro argument, as NAME=VALUE. May be repeated.")
    ] = None,
) -> None:
    """Fit spheres to a robot's collision shapes, print how well they fit, and save them."""
    if wrong := [x for x in xacro_arg or () if "=" not in x]:
        raise ArgumentError(f"--xacro-arg takes NAME=VALUE, not {wrong[0]!r}.")
    arguments = dict(x.split("=", 1) for x in xacro_arg) if xacro_arg else None
    folders = as_folders(package_dir or ())
    with finding_in(folders):
        document = document_of(robot, arguments, [])
    target = out and check_destination(out)
    if target:
        check_urdf(document, target)
        if target.exists() and not force:
            raise ArgumentError(f"{out} exists. Name a new file, or add --force to replace it.")
    with finding_in(folders):
        model = load(robot, xacro_args=arguments)
    shapes = loading.load(
        robot,
        model,
        srdf,
        folders,
        max_spheres=max_spheres,
        tolerance=tolerance,
        xacro_args=arguments,
    )
    by_link: dict[str, list[list[float]]] = {}
    rows = torch.column_stack([shapes.centers, shapes.radii]).tolist()
    for link, row in zip(shapes.links, rows, strict=True):
        by_link.setdefault(link, []).append(row)
    if target:
        write_atomically(target, with_spheres(document, by_link, target, folders))
    print_table(
        ["link", "spheres", "uncovered, mm", "excess, mm"],
        [[link, str(len(own)), *_millimetres(shapes, link)] for link, own in by_link.items()],
    )
    print(repr(shapes).removeprefix("<Shapes: ").removesuffix(">") + ".")
    if out:
        print(f"Wrote {printable(str(out))}.")


def _millimetres(shapes: Shapes, link: str) -> list[str]:
    return [f"{1e3 * x:.1f}" for x in shapes.coverage.get(link, ())] or ["exact", "exact"]
