"""`torchrbd kernel`."""

import re
import sys
from typing import Annotated

import typer

from torchrbd.api.load import load
from torchrbd.api.toolkit import Model, Program, assembly_of, constants_of, program_for
from torchrbd.cli import options
from torchrbd.cli.options import Algorithm
from torchrbd.errors import ArgumentError, BackendError


def kernel(
    robot: options.Robot,
    algorithm: Algorithm,
    floating_base: options.FloatingBase = None,
    mimic: options.Mimic = None,
    frame: options.Frame = None,
    dtype: options.Precision = options.Dtype.float32,
    target: Annotated[
        str, typer.Option(help="cpu, or an NVIDIA architecture such as sm_90.")
    ] = "cpu",
    backward: Annotated[
        bool, typer.Option("--backward", help="The gradient by every input.")
    ] = False,
) -> None:
    """Print a kernel's assembly or PTX, and its operation count on standard error."""
    if not re.fullmatch(r"cpu|sm_([5-9]|[1-9][0-9])[0-9]", target):
        raise ArgumentError(
            f"--target is {target!r}; expected cpu, or sm_50 and up, such as sm_90."
        )
    model = load(robot, floating_base=floating_base, mimic=mimic)
    program = program_of(model, algorithm, options.frame_for(algorithm, model, frame), backward)
    print(assembly_of(program, 8 * dtype.to_torch().itemsize, target))
    print(f"{program.graph().operations()} operations per sample", file=sys.stderr)


def program_of(model: Model, algorithm: Algorithm, frame: str, backward: bool = False) -> Program:
    chosen = {
        Algorithm.forward_kinematics: (frame, None),
        Algorithm.jacobian: (frame, "world_aligned", None),
        Algorithm.crba: (),
    }.get(algorithm, ((),))
    program: Program = program_for(constants_of(model), algorithm.value, chosen, ())
    if backward and program.listing is not None:
        wanted = tuple(range(len(program.signature.shapes)))
        program = (program.solved or program).derivative(("vjp", wanted, (0,)))
    if program.listing is None:
        raise BackendError(f"There is no kernel for {program.name}: {program.too_large}.")
    return program
