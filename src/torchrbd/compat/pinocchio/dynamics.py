"""The equation of motion, its terms and its derivatives.

`fext` has a `Force` for each joint, the universe first, in that joint's own frame. Matrices have
both triangles. Each function names, in a string, the fields of `Data` that it writes in Pinocchio.
"""

from typing import Any

import numpy as np

from torchrbd.api.derivatives import regressor
from torchrbd.api.dynamics import rnea as inverse_dynamics
from torchrbd.compat.pinocchio.arrays import Values, cloned, lift
from torchrbd.compat.pinocchio.data import Data, call, check_pair, recall, required
from torchrbd.compat.pinocchio.enums import Convention
from torchrbd.compat.pinocchio.fields import aba_derivatives, rnea_derivatives
from torchrbd.compat.pinocchio.free_body import AT_ORIGIN, FREE_BODY
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.state import State
from torchrbd.compat.pinocchio.vectors import Motion
from torchrbd.errors import ArgumentError, ArgumentTypeError

Three = tuple[Values, Values, Values]


def rnea(model: Model, data: Data, q: Values, v: Values, a: Values, fext: Any = None) -> Values:
    """`data.tau (..., nv)`: the generalised forces, in N m and N, that give `a`."""
    if v is None or a is None:
        required("v" if v is None else "a", None)
    s = call(model, data, "liMi v a_gf f tau", q, v, a, None, fext)
    if fext is not None or s.layout.is_planar:
        return data._fresh("tau")
    # Control loops call this most, and the way through `data` would take a tenth of its time.
    return inverse_dynamics(s.robot, s.q, s.v, s._a)


def aba(
    model: Model,
    data: Data,
    q: Values,
    v: Values,
    tau: Values,
    fext: Any = None,
    convention: Convention = Convention.LOCAL,
) -> Values:
    """`data.ddq (..., nv)`: the acceleration, in rad/s² and m/s², under `tau`."""
    if isinstance(fext, Convention):
        fext, convention = None, fext
    writes = "liMi oMi J ddq" if _in_world(convention) else "liMi v a ddq"
    call(model, data, writes, q, required("v", v), None, required("tau", tau), fext)
    return data._fresh("ddq")


def crba(model: Model, data: Data, q: Values, convention: Convention = Convention.LOCAL) -> Values:
    """`data.M (..., nv, nv)`, armature included."""
    call(model, data, "liMi oMi J M Ag com mass" if _in_world(convention) else "liMi M", q)
    return data._fresh("M")


def nonLinearEffects(model: Model, data: Data, q: Values, v: Values) -> Values:
    """`data.nle (..., nv)`: `rnea` at zero acceleration."""
    call(model, data, "liMi v nle", q, required("v", v))
    return data._fresh("nle")


def computeGeneralizedGravity(model: Model, data: Data, q: Values) -> Values:
    """`data.g (..., nv)`: the forces, in N m and N, that hold the robot still."""
    call(model, data, "liMi g", q)
    return data._fresh("g")


def computeStaticTorque(model: Model, data: Data, q: Values, fext: Any) -> Values:
    """`data.tau (..., nv)`: the forces that hold the robot still under `fext`."""
    call(model, data, "liMi a_gf f tau", q, rest := np.zeros(model.nv), rest, None, fext)
    return data._fresh("tau")


def computeStaticTorqueDerivatives(model: Model, data: Data, q: Values, fext: Any) -> Values:
    """The derivative `(..., nv, nv)` of `computeStaticTorque` by `q`."""
    state = call(model, data, "oMi liMi J tau", q, rest := np.zeros(model.nv), rest, None, fext)
    return state.run(rnea_derivatives)[0]


def computeGeneralizedGravityDerivatives(model: Model, data: Data, q: Values) -> Values:
    """The derivative `(..., nv, nv)` of `computeGeneralizedGravity` by `q`."""
    return call(model, data, "oMi liMi J g", q, np.zeros(model.nv)).run(rnea_derivatives)[0]


def computeJointTorqueRegressor(
    model: Model, data: Data, q: Values, v: Values, a: Values
) -> Values:
    """`data.jointTorqueRegressor (..., nv, 10 (njoints - 1))`, for `toDynamicParameters`."""
    call(model, data, "liMi v a_gf jointTorqueRegressor", q, required("v", v), required("a", a))
    return data._fresh("jointTorqueRegressor")


def computeStaticRegressor(model: Model, data: Data, q: Values) -> Values:
    """`data.staticRegressor (..., 3, 4 (njoints - 1))`, from masses and moments to the centre."""
    call(model, data, "oMi liMi staticRegressor", q)
    return data._fresh("staticRegressor")


def bodyRegressor(velocity: Motion, acceleration: Motion) -> Values:
    """`(..., 6, 10)`, from a body's `toDynamicParameters` to the force that moves it so."""
    return regressor(FREE_BODY, *lift(AT_ORIGIN, velocity.vector, acceleration.vector)[1])


def jointBodyRegressor(model: Model, data: Data, joint_id: int) -> Values:
    """`bodyRegressor` of a joint, as of `rnea`."""
    return bodyRegressor(data.v[joint_id], data.a_gf[joint_id])


def frameBodyRegressor(model: Model, data: Data, frame_id: int) -> Values:
    """`bodyRegressor` of a frame, as of `rnea`."""
    frame = model.frames[model._frame(frame_id)]
    return bodyRegressor(
        *(frame.placement.actInv(x[frame.parentJoint]) for x in (data.v, data.a_gf))
    )


def computeCoriolisMatrix(model: Model, data: Data, q: Values, v: Values) -> Values:
    """`data.C (..., nv, nv)`, with which `C v` is `nle` less `g`."""
    call(model, data, "oMi liMi v J dJ C", q, required("v", v))
    return data._fresh("C")


def getCoriolisMatrix(model: Model, data: Data) -> Values:
    """`data.C` at the last `computeRNEADerivatives` or `computeABADerivatives`."""
    check_pair(model, data)
    if "dtau_dv" not in data._states:
        raise ArgumentError("Call computeRNEADerivatives or computeABADerivatives first.")
    data._write(data._states["dtau_dv"], "C")
    return data._fresh("C")


def computeMinverse(model: Model, data: Data, q: Values = None) -> Values:
    """`data.Minv (..., nv, nv)`. Without `q`, it is at the last `aba`."""
    if q is None:
        data._write(_last_aba(model, data), "Minv")
    else:
        call(model, data, "oMi liMi J Minv", q)
    return data._fresh("Minv")


def computeRNEADerivatives(
    model: Model, data: Data, q: Values, v: Values, a: Values, fext: Any = None
) -> Three:
    """`data.dtau_dq`, `data.dtau_dv` and `data.M`, with `fext` fixed in the joints' frames."""
    writes = "oMi liMi v a J dJ M tau dtau_dq dtau_dv"
    return _derivatives(
        call(model, data, writes, q, required("v", v), required("a", a), None, fext),
        rnea_derivatives,
    )


def computeABADerivatives(
    model: Model,
    data: Data,
    q: Values = None,
    v: Values = None,
    tau: Values = None,
    fext: Any = None,
) -> Three:
    """`data.ddq_dq`, `data.ddq_dv` and `data.Minv`. Without `q`, they are at the last `aba`."""
    writes = "dJ Minv dtau_dq dtau_dv ddq_dq ddq_dv"
    if v is None and tau is None:
        state = _last_aba(model, data)
        # One overload has `fext` in the place of `q`. It must repeat what `aba` was given.
        if not state.has_forces(fext if q is None else q):
            raise ArgumentError("Give q, v and tau, or else only the fext of the last aba.")
        data._write(state, writes)
    else:
        state = call(
            model,
            data,
            f"oMi liMi J ddq {writes}",
            q,
            required("v", v),
            None,
            required("tau", tau),
            fext,
        )
    return _derivatives(state, aba_derivatives)


def computeKineticEnergy(model: Model, data: Data, q: Values = None, v: Values = None) -> Values:
    """`data.kinetic_energy (...)` in J. Without `q` and `v`, it is at the last kinematics."""
    if q is None and v is None:
        data._write(recall(model, data, "v"), "kinetic_energy")
    else:
        call(model, data, "oMi liMi v kinetic_energy", q, required("v", v))
    return data._fresh("kinetic_energy")


def computePotentialEnergy(model: Model, data: Data, q: Values = None) -> Values:
    """`data.potential_energy (...)` in J. Without `q`, it is at the last kinematics."""
    if q is None:
        data._write(recall(model, data, "oMi"), "potential_energy")
    else:
        call(model, data, "oMi liMi potential_energy", q)
    return data._fresh("potential_energy")


def computeMechanicalEnergy(model: Model, data: Data, q: Values = None, v: Values = None) -> Values:
    """`data.mechanical_energy (...)` in J. Without `q` and `v`, it is at the last kinematics."""
    energies = "kinetic_energy potential_energy mechanical_energy"
    if q is None and v is None:
        data._write(recall(model, data, "v"), energies)
    else:
        call(model, data, f"oMi liMi v {energies}", q, required("v", v))
    return data._fresh("mechanical_energy")


def computeAllTerms(model: Model, data: Data, q: Values, v: Values) -> None:
    """Kinematics at zero acceleration, and the terms of the dynamics. Only those read cost time."""
    terms = "M nle g com vcom mass Jcom Ag hg Ig kinetic_energy potential_energy"
    call(model, data, f"oMi liMi v a J dJ {terms}", q, required("v", v))


def _in_world(convention: Any) -> bool:
    if not isinstance(convention, Convention):
        raise ArgumentTypeError(f"convention must be a Convention, not {convention!r}.")
    return convention is Convention.WORLD


def _last_aba(model: Model, data: Data) -> State:
    check_pair(model, data)
    if "ddq" not in data._states:
        raise ArgumentError("Without q, this reuses the last call of aba, and there was none.")
    state: State = data._states["ddq"]
    return state


def _derivatives(state: State, of: Any) -> Three:
    by_q, by_v, third = map(cloned, state.once(of))
    return by_q, by_v, third
