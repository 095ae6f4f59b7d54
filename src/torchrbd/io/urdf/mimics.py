"""Check that every mimic joint leads back to a joint with one coordinate."""

from dataclasses import replace

from torchrbd.errors import quoted, suggest
from torchrbd.io.markup import Element
from torchrbd.model.description import Joint, Link, Mimic, change_joints

WAY_OUT = "Passing mimic=False loads the robot with every joint independent."


def checked(links: tuple[Link, ...], elements: dict[str, Element]) -> tuple[Link, ...]:
    """`links`, with the followers of fixed joints locked. `elements` has each <joint> by name.

    A fixed leader stays at zero, so its follower stays at its offset. That is what a file means
    when a gripper has been frozen by making only its driven joint fixed.
    """
    joints = {joint.name: joint for link in links for joint in link.joints}
    mimics = {name: joint.mimic for name, joint in joints.items() if joint.mimic}
    for name, mimic in mimics.items():
        _check_leader(elements[name].child("mimic"), mimic, elements)

    settled: set[str] = set()
    for name in mimics:
        chain: dict[str, Mimic] = {}
        while name in mimics and name not in settled:
            if name in chain:
                element = elements[name].child("mimic")
                cycle = list(chain)[list(chain).index(name) :]
                raise element.error(f"the mimic joints {quoted(cycle)} form a cycle. {WAY_OUT}")
            chain[name] = mimics[name]
            name = mimics[name].leader
        for follower, mimic in reversed(chain.items()):
            joints[follower] = _follow(joints[follower], mimic, joints[mimic.leader])
        settled.update(chain)
    return change_joints(links, lambda joint: joints[joint.name])


def _check_leader(element: Element, mimic: Mimic, elements: dict[str, Element]) -> None:
    if mimic.leader not in elements:
        raise element.error(
            f"{element.show('joint')} names a joint that is not defined. "
            f"{suggest(mimic.leader, elements)} {WAY_OUT}"
        )
    kind = elements[mimic.leader].attribute("type").strip()
    if kind in ("floating", "planar"):
        raise element.error(
            f"expected a leader with one axis, but {mimic.leader!r} is {kind}. {WAY_OUT}"
        )


def _follow(follower: Joint, mimic: Mimic, leader: Joint) -> Joint:
    if leader.moves:
        return follower
    position = leader.locked[0] if leader.locked else 0.0
    return replace(follower, mimic=None, locked=(mimic.multiplier * position + mimic.offset,))
