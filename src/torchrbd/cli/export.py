"""`torchrbd export`."""

from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from torchrbd.api.export import export_c
from torchrbd.api.load import load
from torchrbd.api.toolkit import Model, constants_of
from torchrbd.cli import options
from torchrbd.cli.info import base_layout
from torchrbd.cli.options import Algorithm

_MEANINGS = {
    Algorithm.forward_kinematics: "The pose of {!r} in the world, as a homogeneous matrix.",
    Algorithm.jacobian: "The Jacobian of {!r}: linear, then angular, along the world's axes.",
    Algorithm.rnea: "Inverse dynamics: the joint torques that give the acceleration a.",
    Algorithm.crba: "The mass matrix.",
    Algorithm.aba: "Forward dynamics: the acceleration that the joint torques tau give.",
}


def export(
    robot: options.Robot,
    algorithm: Algorithm,
    out: Annotated[
        Path | None,
        typer.Option(help="Write OUT.c and OUT.h, and name the function so. Default: ALGORITHM."),
    ] = None,
    floating_base: options.FloatingBase = None,
    mimic: options.Mimic = None,
    frame: options.Frame = None,
    dtype: options.Precision = options.Dtype.float64,
    derivatives: Annotated[
        bool, typer.Option("--derivatives", help="Add the Jacobians by every argument.")
    ] = False,
) -> None:
    """Write an algorithm for one robot as a C function."""
    model = load(robot, floating_base=floating_base, mimic=mimic)
    frame = options.frame_for(algorithm, model, frame)
    call = options.as_call(algorithm, model, frame)
    q, v = (torch.zeros(n, dtype=dtype.to_torch()) for n in (model.nq, model.nv))
    function: Any = {
        Algorithm.rnea: lambda q, v, a: call(q, v, a),
        Algorithm.aba: lambda q, v, tau: call(q, v, tau),
    }.get(algorithm, lambda q: call(q, None, None))
    examples = (q, v, v) if algorithm in (Algorithm.rnea, Algorithm.aba) else (q,)
    comment = f"{_MEANINGS[algorithm].format(frame)}\n\n{_layout(model)}"
    out = out or Path(algorithm.value)
    export_c(function, examples, out, derivatives=derivatives, comment=comment)
    print(f"Wrote {out.with_suffix('.c')} and {out.with_suffix('.h')}.")


def _layout(model: Model) -> str:
    coordinates = constants_of(model).coordinates
    lines = [f"The robot is {model.name!r}, in SI units, with gravity {model.gravity.tolist()}."]
    for slot in coordinates.slots.values():
        q, v = f"{slot.q}:{slot.q + slot.joint.nq}", f"{slot.v}:{slot.v + slot.joint.nv}"
        lines.append(f"  q[{q}], v[{v}]: {slot.joint.kind} joint {slot.joint.name!r}")
    return "\n".join(lines + ([base_layout(coordinates)] if coordinates.base is not None else []))
