"""The <torchrbd> element, which holds what URDF cannot. It is a stored format.

<torchrbd version="1">
  <drive joint="elbow" armature="0.05" offset="-0.3"/>
</torchrbd>
"""

from dataclasses import replace

from torchrbd.errors import suggest
from torchrbd.io import numbers
from torchrbd.io.markup import Element
from torchrbd.model.description import Joint, Link, change_joints

TAG = "torchrbd"
VERSION = 1
_ATTRIBUTES = ("joint", "armature", "offset")


def applied(robot: Element, links: tuple[Link, ...]) -> tuple[Link, ...]:
    """`links`, with the armature and torque offsets that <robot> stores for their joints."""
    element = robot.only(TAG)
    if element is None:
        return links
    _check_version(element)
    joints = {joint.name: joint for link in links for joint in link.joints}
    seen: dict[str, Element] = {}
    for drive in element.children:
        if drive.tag != "drive":
            raise drive.error(f"expected only <drive> elements in <{TAG}>.")
        name = drive.attribute("joint")
        if name not in joints:
            hint = suggest(name, joints)
            raise drive.error(f"{drive.show('joint')} names a joint that is not defined. {hint}")
        if seen.setdefault(name, drive) is not drive:
            raise drive.error(f"the <drive> on line {seen[name].line} has the same joint.")
        joints[name] = _driven(joints[name], drive)
    return change_joints(links, lambda joint: joints[joint.name])


def _check_version(element: Element) -> None:
    version = numbers.scalar(element, "version")
    if version < 1 or not version.is_integer():
        raise element.error(f"expected a whole number from 1 up, not {element.show('version')}.")
    if version > VERSION:
        raise element.error(
            f"this element is in format {version:g}, and this torchrbd reads formats up to "
            f"{VERSION}. Upgrade torchrbd."
        )


def _driven(joint: Joint, drive: Element) -> Joint:
    for name in drive.attributes:
        if name not in _ATTRIBUTES:
            hint = suggest(name, _ATTRIBUTES)
            raise drive.error(f"{drive.show(name)} is not an attribute of it. {hint}")
    if joint.kind == "floating":
        raise drive.error(f"{joint.name!r} is a floating joint, which has no drive.")
    armature = numbers.not_negative(drive, "armature", 0.0)
    return replace(joint, armature=armature, torque_offset=numbers.scalar(drive, "offset", 0.0))
