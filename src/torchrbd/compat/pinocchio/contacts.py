"""Dynamics under constraints `J a + γ = 0`, with forces `λ` for which `M a + nle = tau + Jᵀ λ`."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchrbd.compat.pinocchio import kinematics
from torchrbd.compat.pinocchio.arrays import (
    Values,
    blocks,
    cloned,
    completed,
    inverted,
    joined,
    lift,
    product,
    shaped,
    times,
    transposed,
)
from torchrbd.compat.pinocchio.data import Data, call, check_pair
from torchrbd.compat.pinocchio.dynamics import computeAllTerms, crba
from torchrbd.compat.pinocchio.enums import ContactType, Convention, ReferenceFrame
from torchrbd.compat.pinocchio.logarithms import log6
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.vectors import Force, Motion
from torchrbd.compat.uncovered import StandIn
from torchrbd.errors import ArgumentError, ArgumentTypeError


class ProximalSettings(StandIn):
    """Up to `max_iter` solves that `mu` damps, which lets constraints be redundant."""

    def __init__(self, *given: Any) -> None:
        """From an accuracy, or an absolute and a relative one, then `mu` and `max_iter`.

        Only the absolute accuracy ends the solves early.
        """
        given = (given[0], *given) if len(given) == 3 else given or (1e-12, 1e-12, 0.0, 1)
        self.absolute_accuracy, self.relative_accuracy, self.mu, self.max_iter = given
        self.iter = 0


@dataclass
class BaumgarteCorrectorParameters:
    """Gains on a constraint's errors in placement and in velocity: numbers, or one for each row."""

    Kp: Values = 0.0
    Kd: Values = 0.0


@dataclass
class RigidConstraintData(StandIn):
    """What `constraintDynamics` found for one constraint, in that one's reference."""

    oMc1: SE3 = field(default_factory=SE3)
    oMc2: SE3 = field(default_factory=SE3)
    c1Mc2: SE3 = field(default_factory=SE3)
    contact_force: Force = field(default_factory=Force)
    contact_placement_error: Motion = field(default_factory=Motion)
    contact_velocity_error: Motion = field(default_factory=Motion)


class RigidConstraintModel(StandIn):
    """A placement in one joint that moves with one in another, by default the universe."""

    def __init__(
        self,
        contact_type: ContactType,
        model: Model,
        joint1_id: int,
        *rest: Any,
        reference_frame: Any = ReferenceFrame.LOCAL,
    ) -> None:
        """Optionally followed by a placement, a second joint and placement, and a reference."""
        if rest and isinstance(rest[-1], ReferenceFrame):
            rest, reference_frame = rest[:-1], rest[-1]
        if not isinstance(model, Model) or len(rest) not in (0, 1, 3):
            raise ArgumentTypeError(
                "Expected a ContactType, a Model, and one or two joints with an SE3."
            )
        first, joint2_id, second = completed(rest, SE3(), 0, SE3())
        self.name, self.type, self.reference_frame = "", ContactType(contact_type), reference_frame
        self.joint1_id, self.joint1_placement = model._joint(joint1_id), SE3(first)
        self.joint2_id, self.joint2_placement = model._joint(joint2_id), SE3(second)
        self.corrector = self.m_baumgarte_parameters = BaumgarteCorrectorParameters()

    def setBaumgarteCorrectorParameters(self, parameters: BaumgarteCorrectorParameters) -> None:
        """Set the gains that pull the two placements back together."""
        self.corrector = self.m_baumgarte_parameters = copy.deepcopy(parameters)

    def residualSize(self) -> int:
        """Its rows: 3 or 6."""
        return 3 if self.type == ContactType.CONTACT_3D else 6

    size = residualSize

    def createData(self) -> RigidConstraintData:
        """Somewhere for its results."""
        return RigidConstraintData()


def forwardDynamics(model: Model, data: Data, *given: Any, damping: float = 0.0) -> Values:
    """`data.ddq`, with `data.lambda_c`. It takes `q, v, tau, J, γ`, and optionally a `damping`.

    Without `q` and `v`, it uses `data.M` and `data.nle`.
    """
    (*state, tau, J, drift), (damping,) = _overloaded(given, (3, 5), damping)
    check_pair(model, data)
    if state:
        computeAllTerms(model, data, *state)
    data.ddq, data.lambda_c = _solved(
        data, _free(model, data, tau), _jacobian(model, J), drift, damping
    )
    return cloned(data.ddq)


def impulseDynamics(
    model: Model,
    data: Data,
    *given: Any,
    restitution_coefficient: float = 0.0,
    damping: float = 0.0,
) -> Values:
    """`data.dq_after`, with `data.impulse_c`. It takes `q, v, J`, and optionally the two numbers.

    Without `q`, it uses `data.M`. Constraint models and their data can take the place of `J`.
    """
    check_pair(model, data)
    if len(given) > 3 and isinstance(given[2], list):
        q, v, constraints, datas, *rest = given
        restitution, settings = completed(rest, restitution_coefficient, ProximalSettings())
        computeAllTerms(model, data, q, v := shaped("v", v, model.nv))
        J, _ = _rows(model, data, constraints, datas)
        data.dq_after, data.impulse_c = _solved(
            data, v, J, restitution * times(J, v), settings.mu, settings
        )
        _share(data.impulse_c, constraints, datas)
        return cloned(data.dq_after)
    (*q, v, J), (restitution, damping) = _overloaded(
        given, (2, 3), restitution_coefficient, damping
    )
    if q:
        crba(model, data, q[0], Convention.WORLD)
    v, J = shaped("v", v, model.nv), _jacobian(model, J)
    data.dq_after, data.impulse_c = _solved(data, v, J, restitution * times(J, v), damping)
    return cloned(data.dq_after)


def getKKTContactDynamicMatrixInverse(
    model: Model, data: Data, constraint_jacobian: Values
) -> Values:
    """The inverse of `[[M, Jᵀ], [J, 0]]`, with the damping of the last call that had one."""
    J = _jacobian(model, constraint_jacobian)
    corner = -vars(data).get("_damping", 0.0) * np.eye(J.shape[-2])
    return inverted(blocks(_mass(data), transposed(J), J, corner))


def computeKKTContactDynamicMatrixInverse(
    model: Model, data: Data, q: Values, constraint_jacobian: Values, damping: float = 0.0
) -> Values:
    """The same at `q`."""
    crba(model, data, q, Convention.WORLD)
    data._damping = damping
    return getKKTContactDynamicMatrixInverse(model, data, constraint_jacobian)


def initConstraintDynamics(
    model: Model, data: Data, contact_models: Any, contact_datas: Any = None
) -> None:
    """Size `data.lambda_c`. Nothing else needs to be prepared."""
    check_pair(model, data)
    data.lambda_c = np.zeros(sum(x.residualSize() for x in contact_models))


def constraintDynamics(
    model: Model,
    data: Data,
    q: Values,
    v: Values,
    tau: Values,
    contact_models: Any,
    contact_datas: Any,
    prox_settings: ProximalSettings | None = None,
) -> Values:
    """`data.ddq`, with `data.lambda_c` and each constraint's `contact_force`."""
    computeAllTerms(model, data, q, v)
    (J, drift), settings = (
        _rows(model, data, contact_models, contact_datas),
        prox_settings or ProximalSettings(),
    )
    data.ddq, data.lambda_c = _solved(
        data, _free(model, data, tau), J, drift, settings.mu, settings
    )
    _share(data.lambda_c, contact_models, contact_datas)
    call(model, data, "a", q, v, data.ddq)
    return cloned(data.ddq)


def _overloaded(given: tuple[Any, ...], counts: tuple[int, int], *numbers: float) -> Any:
    """The arrays, and the `numbers` with those in their place that follow the arrays."""
    count = sum(np.ndim(x) > 0 for x in given)
    if count not in counts or len(given) > count + len(numbers):
        raise ArgumentTypeError(
            f"Expected {counts[0]} or {counts[1]} arrays after the data, not {count}."
        )
    return given[:count], completed(given[count:], *numbers)


def _jacobian(model: Model, J: Values) -> Values:
    matrix = shaped("The constraints' Jacobian", J, model.nv)
    return matrix if matrix.ndim > 1 else matrix[None]


def _mass(data: Data) -> Values:
    if "M" not in data._states and "M" not in data._known:
        raise ArgumentError("Without q, this reuses data.M. Call crba or computeAllTerms first.")
    return data.M


def _free(model: Model, data: Data, tau: Values) -> Values:
    xp, (mass, forces, bias) = lift(_mass(data), shaped("tau", tau, model.nv), data.nle)
    return times(xp.linalg.inv(mass), forces - bias)


def _solved(
    data: Data,
    free: Values,
    J: Values,
    drift: Values,
    damping: float,
    settings: ProximalSettings | None = None,
) -> tuple[Values, Values]:
    """The motion and the forces, from the motion that is `free` of them."""
    rows, settings, data._damping = J.shape[-2], settings or ProximalSettings(), damping
    xp, (mass, free, J, drift, eye) = lift(
        _mass(data), free, J, shaped("The drift", drift, rows), np.eye(rows)
    )
    mobility = xp.linalg.inv(mass) @ transposed(J)
    matrix, miss = J @ mobility + damping * eye, times(J, free) + drift
    forces = 0 * miss
    for settings.iter in range(1, settings.max_iter + 1):  # noqa: B020
        before, forces = (
            forces,
            xp.linalg.solve(matrix, (damping * forces - miss)[..., None])[..., 0],
        )
        if (damping * abs(forces - before) <= settings.absolute_accuracy).all():
            break
    return free + times(mobility, forces), forces


def _rows(model: Model, data: Data, constraints: Any, datas: Any) -> tuple[Values, Values]:
    """`J` and `γ`, from `data` at zero acceleration. It also fills in the `datas`."""
    if len(constraints) != len(datas):
        raise ArgumentError(
            f"There are {len(constraints)} constraint models and {len(datas)} data."
        )
    matrices, drifts = [np.zeros((0, model.nv))], [np.zeros(0)]
    for own, found in zip(constraints, datas, strict=True):
        if own.reference_frame == ReferenceFrame.WORLD:
            raise ArgumentError("A constraint's reference is LOCAL or LOCAL_WORLD_ALIGNED.")
        size, ends = (
            own.residualSize(),
            ((own.joint1_id, own.joint1_placement), (own.joint2_id, own.joint2_placement)),
        )
        found.oMc1, found.oMc2 = (data.oMi[joint] * placement for joint, placement in ends)
        found.c1Mc2 = between = found.oMc1.actInv(found.oMc2)
        # Two points each have their own velocity, and two frames are compared at the first.
        change = (between if size == 6 else SE3(between.rotation, np.zeros(3))).action
        acceleration = (
            kinematics.getFrameAcceleration
            if size == 6
            else kinematics.getFrameClassicalAcceleration
        )
        J, speed, drift = (
            _relative(change, *(get(model, data, *end, ReferenceFrame.LOCAL) for end in ends))[
                ..., :size, :
            ]
            for get in (kinematics.getFrameJacobian, kinematics.getFrameVelocity, acceleration)
        )
        if size == 6 and own.reference_frame == ReferenceFrame.LOCAL:  # the frame itself moves
            first = kinematics.getFrameVelocity(model, data, *ends[0], ReferenceFrame.LOCAL)
            drift = drift + Motion(speed[..., 0]).cross(first).vector[..., None]
        error = -(log6(between).vector if size == 6 else between.translation)
        found.contact_placement_error, found.contact_velocity_error = (
            Motion(_padded(x)) for x in (error, speed[..., 0])
        )
        _, (kp, kd, _) = lift(shaped("Kp", own.corrector.Kp), shaped("Kd", own.corrector.Kd), error)
        drift = drift[..., 0] + kp * error + kd * speed[..., 0]
        if own.reference_frame != ReferenceFrame.LOCAL:
            turn = SE3(found.oMc1.rotation, np.zeros(3)).action[..., :size, :size]
            J, drift = product(turn, J), times(turn, drift)
        matrices.append(J)
        drifts.append(drift)
    return joined(matrices, -2), joined(drifts, -1)


def _relative(change: Values, *pair: Any) -> Values:
    """The first of two Jacobians or motions less the second, as columns in the first's frame."""
    _, (change, first, second) = lift(
        change, *(x.vector[..., None] if isinstance(x, Motion) else x for x in pair)
    )
    return first - change @ second


def _padded(vector: Values) -> Values:
    return joined([vector, np.zeros(6 - vector.shape[-1])], -1)


def _share(forces: Values, constraints: Any, datas: Any) -> None:
    start = 0
    for own, found in zip(constraints, datas, strict=True):
        found.contact_force = Force(
            _padded(forces[..., start : (start := start + own.residualSize())])
        )
