"""The other libraries pass over a URDF's <torchrbd> element, so their stand-ins must too."""

from dataclasses import replace

from torchrbd.model.exposed import Exposed
from torchrbd.model.model import Model
from torchrbd.model.skeleton import skeleton_of


def without_armature(robot: Model) -> Model:
    description = robot._skeleton.description
    links = tuple(
        replace(link, joints=tuple(replace(joint, armature=0.0) for joint in link.joints))
        for link in description.links
    )
    skeleton = skeleton_of(replace(description, links=links))
    return Model(skeleton, Exposed(skeleton), {})
