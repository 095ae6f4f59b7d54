"""`torchrbd info`."""

from torchrbd.api.load import load
from torchrbd.api.toolkit import (
    Coordinates,
    Description,
    Joint,
    Model,
    Slot,
    Tendon,
    constants_of,
    redundancy_of,
)
from torchrbd.cli.options import FloatingBase, Mimic, Robot, print_table, printable

_DEEPEST_INDENT = 24


def info(robot: Robot, floating_base: FloatingBase = None, mimic: Mimic = None) -> None:
    """Print a robot's tree, joints, limits, masses, loops and actuators, and its layout."""
    model = load(robot, floating_base=floating_base, mimic=mimic)
    description, coordinates = constants_of(model).description, constants_of(model).coordinates
    base, mass = "floating" if model.floating_base else "fixed", float(model.mass.sum())
    print(
        f"{printable(model.name)}: {len(model.link_names)} links, {mass:.4g} kg, {base} base, "
        f"nq = {model.nq}, nv = {model.nv}, convention {model.convention}\n"
    )
    print_table(["link", "joint", "mass (kg)"], _tree(description), text_columns=2)
    print()
    headings = ["joint", "type", "q", "v", "lower", "upper", "speed", "effort"]
    print_table(headings, [_layout(slot) for slot in coordinates.slots.values()], text_columns=2)
    if coordinates.base is not None:
        print(f"\n{base_layout(coordinates)}")
    for headings, rows in _mechanism(model):
        if rows:
            print()
            print_table(headings, rows, text_columns=3)
    if description.loops:
        print(f"\n{_freedom(model)}")


def _freedom(model: Model) -> str:
    constants = constants_of(model)
    if any("loops" in omission.parts for omission in constants.description.omissions):
        return "Degrees of freedom: unknown, since some loops are not modelled."
    found = redundancy_of(constants)
    if not found.closes:
        return "Degrees of freedom: unknown, since the loops did not close near the neutral q."
    text = (
        f"Degrees of freedom: {model.nv - found.rank}. "
        f"The loops have {len(found.sizes)} rows, of rank {found.rank}."
    )
    rounded = f"\nRows that are independent by {found.rounding:.1e} or less count as redundant."
    return text + rounded * bool(found.rounding)


def _mechanism(model: Model) -> list[tuple[list[str], list[list[str]]]]:
    """The tables of loops, tendons and actuators. A URDF's motors are just its joints."""
    description, places = constants_of(model).description, model.loop_rows.values()
    loops = [
        [x.name, x.kind, ", ".join(filter(None, (x.first, x.second))), f"{at.start}:{at.stop}"]
        for x, at in zip(description.loops, places, strict=True)
    ]
    tendons = [
        [x.name, "fixed" if x.joints else "spatial", _path(x), *_numbers(x.stiffness, x.damping)]
        for x in description.tendons
    ]
    actuators = [
        [x.name, x.transmission, x.target, str(k), *_numbers(*x.control_range)]
        if x.transmission != "unknown"
        else [x.name, "not modelled", "", str(k), "-", "-"]
        for k, x in enumerate(description.actuators or ())
    ]
    return [
        (["loop", "kind", "between", "rows"], loops),
        (["tendon", "kind", "through", "stiffness", "damping"], tendons),
        (["actuator", "kind", "on", "ctrl", "lower", "upper"], actuators),
    ]


def _path(tendon: Tendon) -> str:
    names = [name for name, _ in tendon.joints] + [x for ends in tendon.segments for x in ends[:2]]
    return ", ".join(dict.fromkeys(names)) or "not modelled"


def _numbers(*values: float) -> list[str]:
    return ["-" if abs(x) == float("inf") else f"{x:.4g}" for x in values]


def _tree(description: Description) -> list[list[str]]:
    rows, depths = [], {-1: -1}
    for number, link in enumerate(description.links):
        depths[number] = depths[link.parent] + 1
        name = "  " * min(depths[number], _DEEPEST_INDENT) + link.name
        rows.append([name, ", ".join(map(_summary, link.joints)), f"{link.mass:.4g}"])
    return rows


def _summary(joint: Joint) -> str:
    details: list[str] = [joint.kind if joint.locked is None else "locked"]
    if joint.moves and joint.nv == 1:
        details.append("axis " + " ".join(f"{x + 0.0:.3g}" for x in joint.axis))
    if joint.mimic:
        details.append(f"{joint.mimic.multiplier:g} * {joint.mimic.leader} {joint.mimic.offset:+g}")
    return f"{joint.name} ({', '.join(details)})"


def _layout(slot: Slot) -> list[str]:
    joint = slot.joint
    places = [
        f"{start}:{start + n}" if n > 1 else str(start)
        for start, n in ((slot.q, joint.nq), (slot.v, joint.nv))
    ]
    limits = _numbers(joint.lower, joint.upper, joint.velocity, joint.effort)
    return [joint.name, joint.kind, *places, *limits]


def base_layout(coordinates: Coordinates) -> str:
    convention = coordinates.convention
    linear, angular = (
        "world" if flag else "base"
        for flag in (convention.linear_in_world, convention.angular_in_world)
    )
    order = "wxyz" if convention.xyzw[0] else "xyzw"
    return (
        f"q[0:3] is the base's position, and q[3:7] its quaternion, {order}.\n"
        f"v[0:3] is its linear velocity in {linear} axes, "
        f"and v[3:6] its angular velocity in {angular} axes."
    )
