"""Assemble a URDF's links and joints into one tree, and check what joins them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from torchrbd.errors import quoted, suggest
from torchrbd.io.markup import Element
from torchrbd.io.urdf import drives, elements, grammar, loop_joints
from torchrbd.io.urdf.elements import WAY_OUT
from torchrbd.model.description import MAX_LINKS, Description, Joint, Link, Mimic, change_joints


@dataclass(frozen=True)
class _Edge:
    joint: str
    parent: str
    child: str
    element: Element


def read(robot: Element, convention: str, mimic: bool, notes: list[str]) -> Description:
    """The robot in a <robot> element. Anything doubtful is added to `notes`."""
    if robot.tag != "robot":
        raise robot.error("expected the top element <robot> (URDF) or <mujoco> (MJCF).")
    if (count := len(robot.all("link"))) > MAX_LINKS:
        raise robot.error(f"{count:,} links are more than the limit of {MAX_LINKS:,}.")
    grammar.check(robot, notes)
    links, joints = _by_name(robot, "link"), _by_name(robot, "joint")
    if not links:
        raise robot.error("the robot is empty: expected at least one <link>.")
    edges = _edges_by_child(joints, links)
    root = _root(links, edges)
    order = _depth_first(root, sorted(edges.values(), key=lambda edge: edge.joint))
    if len(order) < len(edges):
        reached = {edge.child for edge in order}
        raise _cycle_error(next(child for child in edges if child not in reached), edges)

    built: dict[str, Link] = {root: elements.link(links[root], notes)}
    index = {root: 0}
    for edge in order:
        index[edge.child] = len(index)
        built[edge.child] = replace(
            elements.link(links[edge.child], notes),
            parent=index[edge.parent],
            origin=elements.origin(edge.element),
            joints=elements.joints(edge.element, mimic, notes),
        )
        for joint in built[edge.child].joints:
            if joint.name != edge.joint and joint.name in joints:
                raise joints[joint.name].error(
                    f"the planar joint {edge.joint!r} needs this name for one of its coordinates."
                )

    _check_version(robot, notes)
    moving = (joint for link in built.values() for joint in link.joints if not joint.mimic)
    if stuck := [joint.name for joint in moving if joint.lower == joint.upper == 0]:
        notes.append(
            f"The lower and upper limits of {quoted(stuck)} are both zero, which leaves no room "
            "to move. Give the real limits, or make a joint without limits continuous."
        )

    joint_order: tuple[str, ...] = ()
    if convention == "mujoco":
        # MuJoCo also goes depth-first, but takes siblings as the file lists their joints.
        ranked = _depth_first(root, edges.values())
        joint_order = tuple(j.name for e in ranked for j in built[e.child].joints if j.moves)
    loops, omissions = loop_joints.read(robot, links, notes)
    return Description(
        robot.attributes.get("name") or "robot",
        _with_mimics_checked(drives.applied(robot, tuple(built.values())), joints),
        convention=convention,
        joint_order=joint_order,
        loops=loops,
        omissions=omissions,
    )


def _check_version(robot: Element, notes: list[str]) -> None:
    """Note where urdfdom, which goes by the file's version, reads it differently."""
    stated = re.fullmatch(r"\s*(\d{1,9})\.(\d{1,9})\s*", robot.attributes.get("version", ""))
    version = (int(stated[1]), int(stated[2])) if stated else (1, 0)
    joints = robot.all("joint")
    inertials = [inertial for link in robot.all("link") for inertial in link.all("inertial")]
    origins = [origin for owner in joints + inertials for origin in owner.all("origin")]
    for origin in (origin for origin in origins if "quat_xyzw" in origin.attributes):
        if version >= (1, 1):
            if "rpy" in origin.attributes:
                raise origin.error("expected rpy or quat_xyzw, not both.")
        elif "rpy" in origin.attributes:
            notes.append(origin.note("quat_xyzw is ignored, since there is an rpy"))
        else:
            message = 'quat_xyzw is used, but Pinocchio and ROS need <robot version="1.1"> for it'
            notes.append(origin.note(message))
    for joint in joints if version >= (1, 2) else ():
        bounded = joint.attribute("type").strip() in ("revolute", "prismatic")
        limit = joint.only("limit") if bounded else None
        if limit is not None and not {"lower", "upper"} <= limit.attributes.keys():
            message = "an absent lower or upper is read as zero, but URDF 1.2 requires both"
            notes.append(limit.note(message))


def _by_name(robot: Element, tag: str) -> dict[str, Element]:
    named: dict[str, Element] = {}
    for element in robot.all(tag):
        first = named.setdefault(element.attribute("name"), element)
        if first is not element:
            raise element.error(f"the {tag} on line {first.line} has the same name.")
    return named


def _edges_by_child(joints: dict[str, Element], links: dict[str, Element]) -> dict[str, _Edge]:
    edges: dict[str, _Edge] = {}
    for name, element in joints.items():
        parent, child = (elements.link_name(element.child(x), links) for x in ("parent", "child"))
        if child in edges:
            raise element.error(
                f"link {child!r} is already the child of joint {edges[child].joint!r} on line "
                f"{edges[child].element.line}. A link has one parent, so close a loop with "
                "<loop_joint>."
            )
        edges[child] = _Edge(name, parent, child, element)
    return edges


def _root(links: dict[str, Element], edges: dict[str, _Edge]) -> str:
    roots = [name for name in links if name not in edges]
    if not roots:
        raise _cycle_error(next(iter(links)), edges)
    if len(roots) > 1:
        raise links[roots[1]].error(
            f"expected one root link, but {quoted(roots)} have no parent. "
            "Attach all but one with joints."
        )
    return roots[0]


def _cycle_error(start: str, edges: dict[str, _Edge]) -> Exception:
    step: dict[str, int] = {}
    link = start
    while link not in step:
        step[link] = len(step)
        link = edges[link].parent
    return edges[link].element.error(
        f"expected a tree, but the links {quoted(list(step)[step[link] :])} form a cycle "
        "with no root."
    )


def _depth_first(root: str, edges: Iterable[_Edge]) -> list[_Edge]:
    """The edges reachable from `root`, with siblings in the order given."""
    below: dict[str, list[_Edge]] = {}
    for edge in edges:
        below.setdefault(edge.parent, []).append(edge)
    order = []
    pending = below.get(root, [])[::-1]
    while pending:
        order.append(pending.pop())
        pending.extend(reversed(below.get(order[-1].child, [])))
    return order


def _with_mimics_checked(links: tuple[Link, ...], named: dict[str, Element]) -> tuple[Link, ...]:
    """`links`, with the followers of fixed joints locked. `named` has each <joint> by name.

    A fixed leader stays at zero, so its follower stays at its offset. That is what a file means
    when a gripper has been frozen by making only its driven joint fixed.
    """
    joints = {joint.name: joint for link in links for joint in link.joints}
    mimics = {name: joint.mimic for name, joint in joints.items() if joint.mimic}
    for name, mimic in mimics.items():
        _check_leader(named[name].child("mimic"), mimic, named)

    settled: set[str] = set()
    for name in mimics:
        chain: dict[str, Mimic] = {}
        while name in mimics and name not in settled:
            if name in chain:
                element = named[name].child("mimic")
                cycle = list(chain)[list(chain).index(name) :]
                raise element.error(f"the mimic joints {quoted(cycle)} form a cycle. {WAY_OUT}")
            chain[name] = mimics[name]
            name = mimics[name].leader
        for follower, mimic in reversed(chain.items()):
            joints[follower] = _follow(joints[follower], mimic, joints[mimic.leader])
        settled.update(chain)
    return change_joints(links, lambda joint: joints[joint.name])


def _check_leader(element: Element, mimic: Mimic, named: dict[str, Element]) -> None:
    if mimic.leader not in named:
        raise element.error(
            f"{element.show('joint')} names a joint that is not defined. "
            f"{suggest(mimic.leader, named)} {WAY_OUT}"
        )
    kind = named[mimic.leader].attribute("type").strip()
    if kind in elements.SEVERAL_AXES:
        raise element.error(
            f"expected a leader with one axis, but {mimic.leader!r} is {kind}. {WAY_OUT}"
        )


def _follow(follower: Joint, mimic: Mimic, leader: Joint) -> Joint:
    if leader.moves:
        return follower
    position = leader.locked[0] if leader.locked else 0.0
    return replace(follower, mimic=None, locked=(mimic.multiplier * position + mimic.offset,))
