"""A compiled model's tendons and actuators."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from torchrbd.io.mjcf.compiler import is_disabled, names_of, site_frames
from torchrbd.model.description import UNLIMITED, ZERO, Actuator, Tendon, Vector

# In the order of mjtWrap, and of mjtTrn.
_JOINT, _PULLEY, _SITE = 1, 2, 3
_TRANSMISSIONS: dict[int, Any] = {0: "joint", 1: "jointinparent", 3: "tendon", 4: "site"}
_BALL = 1


def read_tendons(model: Any) -> tuple[Tendon, ...]:
    """One for each of MuJoCo's. One that `wraps` has no path."""
    joints, sites = names_of(model, "joint"), site_frames(model)
    stiffness = model.tendon_stiffness * (not is_disabled(model, "SPRING", "PASSIVE"))
    damping = model.tendon_damping + from_actuators(model, "actuator_damping", "tendon")
    damping *= not is_disabled(model, "DAMPER", "PASSIVE")
    tendons = []
    for k, name in enumerate(names_of(model, "tendon")):
        path, segments, weight = [] if wraps(model, k) else _path(model, k), [], 1.0
        for (kind, start, divisor), (next_kind, end, _) in pairwise(path):
            if kind == _PULLEY:
                weight = 1 / divisor
            elif kind == next_kind == _SITE:
                segments.append((sites[start], sites[end], weight))
        tendons.append(
            Tendon(
                name,
                tuple((joints[joint], factor) for kind, joint, factor in path if kind == _JOINT),
                tuple(segments),
                float(stiffness[k]),
                float(damping[k]),
                tuple(model.tendon_lengthspring[k].tolist()),
                bounds(model, "tendon_", k),
                bounds(model, "tendon_actfrc", k),
            )
        )
    return tuple(tendons)


def wraps(model: Any, tendon: int) -> bool:
    """Whether a tendon passes around a shape, or rubs where it bends."""
    rubs = hasattr(model, "tendon_capnum") and model.tendon_capnum[tendon] > 0
    return bool(rubs) or any(kind > _SITE for kind, _, _ in _path(model, tendon))


def _path(model: Any, tendon: int) -> list[tuple[int, int, float]]:
    span = slice(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
    columns = (model.wrap_type, model.wrap_objid, model.wrap_prm)
    return list(zip(*(column[span].tolist() for column in columns), strict=True))


def read_actuators(model: Any) -> tuple[Actuator, ...]:
    """One for each of MuJoCo's. One that is `unmodelled` keeps only its name."""
    joints, sites = names_of(model, "joint"), site_frames(model)
    targets = {"tendon": names_of(model, "tendon"), "site": sites}
    actuators = []
    for k, name in enumerate(names_of(model, "actuator")):
        if unmodelled(model, k):
            actuators.append(Actuator(name, "unknown", "", gain=ZERO))
            continue
        transmission, target = _TRANSMISSIONS[model.actuator_trntype[k]], model.actuator_trnid[k, 0]
        group = int(model.actuator_group[k])
        is_on = not (0 <= group <= 30 and model.opt.disableactuator >> group & 1)
        gain = model.actuator_gainprm[k, :3] * (1, *[model.actuator_gaintype[k]] * 2) * is_on
        bias = model.actuator_biasprm[k, :3] * model.actuator_biastype[k] * is_on
        gear, control = model.actuator_gear[address(model, "out", k)], address(model, "ctrl", k)
        on_ball = transmission.startswith("joint") and model.jnt_type[target] == _BALL
        is_servo = not model.actuator_gaintype[k] and gain[0] == -bias[1] != 0
        # Servos on ball joints take the short way round since actuators have had several outputs.
        is_periodic = on_ball and is_servo and hasattr(model, "actuator_outadr")
        is_clamped = not is_disabled(model, "CLAMPCTRL")
        actuators.append(
            Actuator(
                name,
                transmission,
                targets.get(transmission, joints)[target],
                tuple(gear.tolist()),
                tuple(gain.tolist()),
                tuple(bias.tolist()),
                bounds(model, "actuator_ctrl", control) if is_clamped else UNLIMITED,
                bounds(model, "actuator_force", k),
                math.tau * math.hypot(*gear[:3]) if is_periodic else 0.0,
            )
        )
    return tuple(actuators)


def unmodelled(model: Any, k: int) -> str | None:
    """The kind of an actuator, in the plural, unless it is an affine law of the present state."""
    import mujoco

    transmission, gain = int(model.actuator_trntype[k]), int(model.actuator_gaintype[k])
    has_reference = _TRANSMISSIONS.get(transmission) == "site" and model.actuator_trnid[k, 1] >= 0
    kinds = {
        "muscles": gain == int(mujoco.mjtGain.mjGAIN_MUSCLE),
        "plugin actuators": model.actuator_plugin[k] >= 0,
        "adhesion actuators": transmission == int(mujoco.mjtTrn.mjTRN_BODY),
        "slider-crank actuators": transmission == int(mujoco.mjtTrn.mjTRN_SLIDERCRANK),
        "actuators with a refsite": has_reference,
        "actuators with a state (dyntype)": model.actuator_dyntype[k],
        "delayed actuators": hasattr(model, "actuator_delay") and model.actuator_delay[k],
        "non-affine actuators": max(gain, model.actuator_biastype[k]) > 1
        or transmission not in _TRANSMISSIONS
        or (hasattr(model, "actuator_ctrlnum") and model.actuator_ctrlnum[k] != 1),
    }
    return next((kind for kind, applies in kinds.items() if applies), None)


def bounds(model: Any, prefix: str, k: int) -> Vector:
    """A field such as `actuator_forcerange`, if this MuJoCo has it and its flag is set."""
    is_limited = hasattr(model, f"{prefix}limited") and getattr(model, f"{prefix}limited")[k]
    return tuple(getattr(model, f"{prefix}range")[k].tolist()) if is_limited else UNLIMITED


def address(model: Any, kind: str, actuator: int) -> int:
    """An actuator's first `"ctrl"` or `"out"`. In older MuJoCos each has exactly one."""
    return int(getattr(model, f"actuator_{kind}adr", range(model.nu))[actuator])


def actuators_on(model: Any, kind: str) -> list[tuple[int, int, float]]:
    """The actuator, its target and its gear, for each that is on a `"joint"` or a `"tendon"`."""
    return [
        (k, int(model.actuator_trnid[k, 0]), model.actuator_gear[address(model, "out", k), 0])
        for k, transmission in enumerate(model.actuator_trntype.tolist())
        if _TRANSMISSIONS.get(transmission, "").startswith(kind)
    ]


def from_actuators(model: Any, field: str, kind: str) -> Any:
    """Rotor inertia or damping for each joint or tendon, reflected through the gears.

    Older MuJoCos have none.
    """
    totals = np.zeros(model.njnt if kind == "joint" else model.ntendon)
    if hasattr(model, field):
        for actuator, target, gear in actuators_on(model, kind):
            totals[target] += gear**2 * getattr(model, field)[actuator]
    return totals
