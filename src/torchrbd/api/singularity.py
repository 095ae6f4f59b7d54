"""Refuse forward dynamics for a robot whose mass matrix has no inverse."""

from torchrbd.algorithms.aba import joint_inertias
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.api.operation_program import example_configurations, tables_for
from torchrbd.errors import SingularModelError, quoted
from torchrbd.model.constants import INERTIAL_PARAMETERS, ModelConstants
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
