"""Whether a robot can answer a query at all. Each check runs once, when an operation is bound."""

from torchrbd.algorithms.aba import joint_inertias
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.api.binding import Check
from torchrbd.api.operation_program import example_configurations, tables_for
from torchrbd.errors import NotModelledError, SingularModelError, quoted
from torchrbd.model.constants import INERTIAL_PARAMETERS, ModelConstants
from torchrbd.model.description import Part
from torchrbd.model.tensors import ModelTensors

_NEGLIGIBLE = 1e-15


def check_invertible(constants: ModelConstants, replaced: tuple[str, ...]) -> None:
    """Raise if some joint moves no inertia anywhere. Replaced inertias are the caller's to mind."""
    if not constants.nv or any(
        name in replaced for name in (*INERTIAL_PARAMETERS, "armature", "origin")
    ):
        return
    q = example_configurations(constants)
    data = KinematicsCache(ModelTensors(constants, tables_for(constants, q), {}), q.T)
    # Beyond a zero pivot the others are NaN, which compares as false.
    pivots = joint_inertias(data).abs()
    singular = (pivots <= _NEGLIGIBLE * pivots.nan_to_num(0, 0).max()).all(-1)
    if singular.any():
        joints = {
            constants.coordinates.joint_at(column).name: None
            for column in singular.nonzero()[:, 0].tolist()
        }
        raise SingularModelError(
            f"The mass matrix is singular: no inertia resists joint {quoted(joints)}. Give its "
            "links mass and inertia, give it armature with model.replace, or lock it with "
            "locked_joints. Kinematics and inverse dynamics work as they are."
        )


def check_mass(constants: ModelConstants, replaced: tuple[str, ...]) -> None:
    masses = constants.folded["inertias"][0]
    if not constants.nv or not (masses.any() or "mass" in replaced):
        raise SingularModelError(
            "There is no centre of mass, since no link that moves has mass. Links welded to the "
            "world do not count; floating_base=True sets them free."
        )


def check_modelled(constants: ModelConstants, function: str, *parts: Part) -> None:
    """Raise if the robot's file has something among those `parts` that was not read."""
    if lacking := [x.what for x in constants.description.omissions if set(x.parts) & set(parts)]:
        raise NotModelledError(
            f"{function} would be wrong for {constants.description.name!r} without what is not "
            f"modelled: {'; '.join(lacking)}. To do without, take it out of the file and load that."
        )


def needs(function: str, *parts: Part) -> Check:
    """`check_modelled`, as the check of a `Binding`."""
    return lambda constants, _: check_modelled(constants, function, *parts)
