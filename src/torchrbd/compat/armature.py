"""The other libraries pass over a URDF's <torchrbd> element, so their stand-ins must too."""

from dataclasses import replace

from torchrbd.api.toolkit import Model, constants_of, model_of


def without_armature(robot: Model) -> Model:
    description = constants_of(robot).description
    return model_of(description.with_joints(lambda joint: replace(joint, armature=0.0)))
