"""`torchrbd view`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from torchrbd.api.load import load
from torchrbd.cli.options import FloatingBase, Mimic, PackageDirs, Robot
from torchrbd.errors import ArgumentError
from torchrbd.io.geometry.packages import as_folders
from torchrbd.io.xacro import finding_in


def view(
    robot: Robot,
    motion: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npy", help="A trajectory (T, nq), or several (..., T, nq)."),
    ] = None,
    dt: Annotated[float, typer.Option(help="The seconds between the motion's steps.")] = 0.02,
    floating_base: FloatingBase = None,
    mimic: Mimic = None,
    convention: Annotated[
        str | None,
        typer.Option(help="The motion's layout: pinocchio or mujoco. Default: the file's."),
    ] = None,
    package_dir: PackageDirs = None,
    host: Annotated[
        str, typer.Option(help="Where to listen. 0.0.0.0 admits anyone on your network.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="If it is busy, the next free one is taken.")] = 8080,
) -> None:
    """Show a robot in a browser, with joint sliders or a recorded motion."""
    from torchrbd.viewer import show

    with finding_in(as_folders(package_dir or ())):
        model = load(robot, floating_base=floating_base, mimic=mimic, convention=convention)
    q = None if motion is None else _read_motion(motion, model.nq)
    viewer = show(
        robot,
        q,
        dt=dt if q is not None and q.ndim > 1 else None,
        model=model,
        package_dirs=package_dir or (),
        host=host,
        port=port,
    )
    print(f"Open {viewer.url} in a browser. Ctrl-C stops the viewer.", flush=True)
    viewer.wait()


def _read_motion(path: Path, nq: int) -> Any:
    """The array in a file, mapped so that its size is checked before it is read."""
    if not path.expanduser().is_file():
        raise ArgumentError(f"{path}: no such file.")
    try:
        q = np.lib.format.open_memmap(path.expanduser(), "r")
    except ValueError as error:
        raise ArgumentError(
            f"{path}: expected one array of numbers, as numpy.save writes it: {error}"
        ) from None
    if q.shape[-1:] != (nq,):
        base = " A floating base needs --floating-base." if q.shape[-1:] == (nq + 7,) else ""
        raise ArgumentError(f"{path} has shape {q.shape}; expected (..., T, {nq}).{base}")
    return q
