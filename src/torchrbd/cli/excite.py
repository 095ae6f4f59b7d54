"""`torchrbd excite`."""

import csv
import io
from pathlib import Path
from typing import Annotated

import torch
import typer

from torchrbd import collision, sysid
from torchrbd.api.toolkit import Model
from torchrbd.cli import fitting_options as shared
from torchrbd.cli.fitting_options import option, step
from torchrbd.cli.options import Mimic, Replace, Robot, print_table, printable
from torchrbd.errors import ArgumentError, RobotFileError
from torchrbd.io.atomic import check_destination, write_atomically
from torchrbd.validation import positive_number

MAX_ROWS = 1_000_000
_FLOOR_SIZE = 200.0  # in m
_SAMPLES = 2000


def excite(
    robot: Robot,
    out: Annotated[
        Path | None, option("Write time, q, v, a and the predicted tau here, as CSV.")
    ] = None,
    force: Replace = False,
    period: Annotated[float, typer.Option(help="In s.")] = 10.0,
    harmonics: Annotated[int, typer.Option(help="How many frequencies each joint has.")] = 5,
    rate: Annotated[float, typer.Option(help="The file's rows a second.")] = 500.0,
    start: Annotated[
        list[str] | None, option("Where a joint starts and ends.", "JOINT=POSITION")
    ] = None,
    within: Annotated[
        list[str] | None, option("Keep a joint in a range.", "JOINT=LOWER:UPPER")
    ] = None,
    lock: shared.Lock = None,
    limit_share: Annotated[float, typer.Option(help="Of the limits on speed and torque.")] = 0.8,
    max_velocity: Annotated[float | None, option("For all joints, in rad/s or m/s.")] = None,
    max_acceleration: Annotated[float | None, option("For all joints, in rad/s² or m/s².")] = None,
    floor: Annotated[float | None, option("Stay above this height, in m.", "Z")] = None,
    margin: Annotated[float, typer.Option(help="From itself and from the floor, in m.")] = 0.01,
    collisions: Annotated[bool, typer.Option(help="Avoid them, with the file's shapes.")] = True,
    srdf: Annotated[Path | None, option("An SRDF, for the pairs to check.")] = None,
    package_dir: Annotated[list[Path] | None, option("A folder with meshes or packages.")] = None,
    iterations: Annotated[int, typer.Option(help="The steps of the search.")] = 300,
    seed: Annotated[int, typer.Option(help="Another gives another trajectory.")] = 0,
    mimic: Mimic = None,
) -> None:
    """Design a periodic trajectory to record for identification."""
    if out and check_destination(out).exists() and (not force or shared.is_the_source(out, robot)):
        raise ArgumentError(
            f"{out} exists. Name a new file{', or add --force to replace it' * (not force)}."
        )
    rows = positive_number("--rate", rate, finite=True) * positive_number(
        "--period", period, finite=True
    )
    if not 1 <= rows <= MAX_ROWS:
        raise ArgumentError(
            f"--rate and --period give {rows:,.0f} rows; expected 1 to {MAX_ROWS:,}."
        )
    if floor is not None and not collisions:
        raise ArgumentError("--floor needs the collision shapes, which --no-collisions leaves out.")
    model = shared.load_fixed(robot, mimic, lock)
    ranges = {name: _range(text) for name, text in shared.pairs("--within", within).items()}
    try:
        shapes = collision.load(robot, model, srdf, package_dir or ()) if collisions else None
    except RobotFileError as error:
        raise RobotFileError(f"{error} To do without the shapes, pass --no-collisions.") from None
    with shared.progress_bar() as progress:
        found = sysid.design_excitation(
            model,
            period=period,
            harmonics=harmonics,
            start=shared.numbers("--start", start),
            ranges=ranges,
            limit_share=limit_share,
            max_velocity=max_velocity,
            max_acceleration=max_acceleration,
            shapes=shapes,
            world=None
            if floor is None
            else _floor(shared.number("--floor", str(floor), "a height")),
            margin=margin,
            iterations=iterations,
            seed=seed,
            progress=progress,
        )

    def sampled(time: torch.Tensor) -> tuple[torch.Tensor, ...]:
        q, v, a = found.at(time)
        return q, v, a, sysid.predict_torque(model, q, v, a) - sysid.torque_offset(model)

    if out:
        time = torch.arange(int(rows + 1e-6) + 1, dtype=torch.float64) / rate
        write_atomically(out, _as_csv(model, torch.column_stack([time, *sampled(time)])))
        step(f"Wrote {out}")

    # The file's rows can be too few to show the extremes.
    q, v, a, tau = sampled(period * torch.arange(_SAMPLES, dtype=torch.float64) / _SAMPLES)
    peaks = torch.stack([q[0], q.amin(0), q.amax(0), *(x.abs().amax(0) for x in (v, a, tau))], 1)
    print_table(
        ["joint", "start", "least", "most", "speed", "acceleration", "torque"],
        [
            [name, *(f"{x:.3f}" for x in row)]
            for name, row in zip(model.joint_names, peaks.tolist(), strict=True)
        ],
    )
    if shapes and shapes.pairs:
        gap, pair = collision.pair_distances(model, q, shapes).amin(0).min(0)
        nearest = " and ".join(map(repr, shapes.pairs[int(pair)]))
        print("\n" + printable(f"The nearest links, {nearest}, stay {1e3 * gap:.1f} mm apart."))
        if gap < 0.9 * margin:
            print(
                "They are close in every pose, so the margin cannot hold. Check them on the robot."
            )
    else:
        reason = ": the robot has no pairs of shapes" * collisions
        print(f"\nSelf-collision is NOT checked{reason}.")
    print(f"Nothing around the robot is avoided{', but for the floor' * (floor is not None)}.")
    inertial = sysid.base_parameters(model).regressor(q, v, a)
    print(
        f"The regressor's condition number is {found.condition_number:,.1f}, and "
        f"{torch.linalg.cond(inertial.flatten(0, 1)):,.1f} for the inertial parameters alone. "
        f"Random trajectories have about {found.random_condition_number:,.0f}."
    )


def _range(text: str) -> tuple[float, float]:
    lower, _, upper = text.partition(":")
    form = "JOINT=LOWER:UPPER"
    return shared.number("--within", lower, form), shared.number("--within", upper, form)


def _floor(height: float) -> collision.World:
    pose = torch.eye(4, dtype=torch.float64)[None]
    pose[0, 2, 3] = height - _FLOOR_SIZE / 2
    return collision.World(collision.Boxes(pose, pose.new_full((1, 3), _FLOOR_SIZE)))


def _as_csv(model: Model, numbers: torch.Tensor) -> bytes:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(
        ["time", *(f"{x}_{y}" for x in ("q", "v", "a", "tau") for y in model.joint_names)]
    )
    writer.writerows([f"{x:.10g}" for x in row] for row in numbers.tolist())
    return text.getvalue().encode()
