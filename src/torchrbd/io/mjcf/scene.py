"""What a compiled model holds for a simulation, beside its robot."""

from collections.abc import Iterable
from itertools import compress
from typing import Any

import numpy as np

from torchrbd.errors import RobotFileError, quoted
from torchrbd.io.hulls import hull_vertices
from torchrbd.io.mjcf.compiler import is_disabled, names_of
from torchrbd.io.mjcf.equalities import CONNECT, WELD
from torchrbd.io.mjcf.frames import place_of
from torchrbd.io.mjcf.sensors import read_sensors
from torchrbd.model.description import Vector
from torchrbd.model.placements import as_tuples
from torchrbd.model.scene import (
    KINDS,
    Equality,
    Geom,
    Options,
    Pair,
    Resistance,
    Scene,
    Softness,
    Surface,
    Weights,
)

# In the order of mjtIntegrator, mjtCone and mjtFricMix.
_INTEGRATORS = ("Euler", "RK4", "implicit", "implicitfast", "discrete")
_CONES, _FRICMIXES = ("pyramidal", "elliptic"), ("max", "geometric", "min")
_HARMLESS_FLAGS = ("ENERGY", "FWDINV", "INVDISCRETE", "MULTICCD", "ISLAND")
_NUMBERS = ("size", "pos", "quat", "friction", "solref", "solimp", "margin", "gap")


def read_scene(model: Any, label: str) -> Scene:
    """Its pairs are the explicit ones only. A height field has no `source` yet."""
    option = model.opt
    _check_numbers(model, label)
    options = Options(
        float(option.timestep),
        _INTEGRATORS[option.integrator],
        _CONES[option.cone],
        float(option.impratio),
        _FRICMIXES[getattr(option, "fricmix", 0)],
        refsafe=not is_disabled(model, "REFSAFE"),
        eulerdamp=not is_disabled(model, "EULERDAMP"),
    )
    collides, used = not is_disabled(model, "CONTACT", "CONSTRAINT"), can_collide(model)
    geoms = [
        _geom(model, k, x, collides and used[k]) for k, x in enumerate(names_of(model, "geom"))
    ]
    pairs = [_pair(model, k) for k in range(model.npair * collides)]
    joints = names_of(model, "joint")
    is_active = model.eq_active0 & (not is_disabled(model, "EQUALITY", "CONSTRAINT"))
    weights = Weights(
        as_tuples(model.body_invweight0),
        tuple(
            (x, _floats(model.dof_invweight0[model.dof_jntid == k])) for k, x in enumerate(joints)
        ),
        _floats(model.tendon_invweight0),
    )
    return Scene(
        options,
        tuple(geoms),
        tuple(pairs),
        tuple(_joint(model, k, name) for k, name in enumerate(joints)),
        tuple(_tendon(model, k, name) for k, name in enumerate(names_of(model, "tendon"))),
        tuple(_equality(model, k) for k in np.flatnonzero(is_active).tolist()),
        read_sensors(model),
        weights,
    )


def can_collide(model: Any) -> Any:
    """`(geoms,)`: those that have a contype or a conaffinity, or are in a `<pair>`."""
    used = (model.geom_contype | model.geom_conaffinity) != 0
    used[model.pair_geom1] = used[model.pair_geom2] = True
    return used


def excluded_links(model: Any) -> Any:
    """`(links, links)`: those that `<exclude>` or the parent filter keeps from colliding."""
    weld, excluded = model.body_weldid, np.zeros((model.nbody, model.nbody), dtype=bool)
    if not is_disabled(model, "FILTERPARENT"):
        # What is welded to the world still collides with its children.
        excluded |= (weld[model.body_parentid[weld]][:, None] == weld) & (weld > 0)
    excluded[model.exclude_signature >> 16, model.exclude_signature & 0xFFFF] = True
    return excluded | excluded.T


def not_simulated(model: Any) -> list[str]:
    """What would change the motion, and is not among the robot's omissions."""
    import mujoco

    option, found = model.opt, []

    def add(phrase: str, names: Iterable[str]) -> None:
        if listed := list(names):
            found.append(phrase.format(quoted(listed)))

    integrator = (*_INTEGRATORS, "unknown")[min(option.integrator, len(_INTEGRATORS))]
    if integrator not in ("Euler", "RK4", "implicitfast"):
        found.append(f"the integrator {integrator!r} (use Euler, implicitfast or RK4)")
    found += ["noslip_iterations"] * bool(option.noslip_iterations)
    found += ["the option solmix"] * bool(getattr(option, "solmix", 0))
    found += ["flexes"] * bool(model.nflex)
    flags = {k[7:]: int(x) for k, x in mujoco.mjtEnableBit.__members__.items() if "_" in k}
    enabled = [k for k, x in flags.items() if option.enableflags & x]
    add("the flags {}", (k.lower() for k in enabled if k not in _HARMLESS_FLAGS))
    geoms, used = names_of(model, "geom"), can_collide(model)
    add("the signed-distance geoms {}", compress(geoms, used & (model.geom_type >= len(KINDS))))
    moves = model.body_dofnum[model.body_weldid[model.geom_bodyid]] > 0
    add("the moving height fields {}", compress(geoms, used & moves & (model.geom_type == 1)))
    for field in ("surfacevel", "adhesion"):
        values = getattr(model, f"geom_{field}", np.zeros(model.ngeom))
        is_set = values.reshape(model.ngeom, -1).any(1) if model.ngeom else used
        add(f"the {field} of the geoms {{}}", compress(geoms, used & is_set))
    found += ["the adhesion of pairs"] * bool(np.any(getattr(model, "pair_adhesion", 0)))
    return found


def _check_numbers(model: Any, label: str) -> None:
    for field in (f"geom_{x}" for x in _NUMBERS):
        if len(bad := np.argwhere(~np.isfinite(getattr(model, field)))):
            raise RobotFileError(
                f"{label}: {field} of {names_of(model, 'geom')[bad[0, 0]]!r} must be finite."
            )
    if not (0 < model.opt.timestep < np.inf and 0 < model.opt.impratio < np.inf):
        raise RobotFileError(f"{label}: timestep and impratio must be positive and finite.")


def _floats(values: Any) -> tuple[float, ...]:
    return tuple(values.tolist())


def _softness(model: Any, prefix: str, k: int, suffix: str = "", margin: bool = True) -> Softness:
    solref, solimp = (
        _floats(getattr(model, f"{prefix}_{x}{suffix}")[k]) for x in ("solref", "solimp")
    )
    # MuJoCo also takes the default for a time constant beside a direct damping, or the reverse.
    solref = solref if (solref[0] > 0) == (solref[1] > 0) else Softness().solref
    return Softness(solref, solimp, float(getattr(model, f"{prefix}_margin")[k]) if margin else 0.0)


def _geom(model: Any, k: int, name: str, collides: bool) -> Geom:
    kind = KINDS[min(model.geom_type[k], len(KINDS) - 1)]
    size, vertices = _floats(model.geom_size[k]), tuple[Vector, ...]()
    if kind == "mesh" and collides:
        mesh = model.geom_dataid[k]
        hull = hull_vertices(
            model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)
        )[0]
        size, vertices = _floats(np.abs(hull).max(0)), tuple(map(_floats, hull))
    slide, spin, roll = model.geom_friction[k].tolist()
    friction, softness = (slide, slide, spin, roll, roll), _softness(model, "geom", k)
    return Geom(
        name,
        k,
        int(model.geom_bodyid[k]),
        kind,
        size,
        place_of(model, "geom", k),
        vertices,
        surface=Surface(int(model.geom_condim[k]), friction, softness, float(model.geom_gap[k])),
        priority=int(model.geom_priority[k]),
        solmix=float(model.geom_solmix[k]) if hasattr(model, "geom_solmix") else 1.0,
        contype=int(model.geom_contype[k]) * bool(collides),
        conaffinity=int(model.geom_conaffinity[k]) * bool(collides),
    )


def _pair(model: Any, k: int) -> Pair:
    surface = Surface(
        int(model.pair_dim[k]),
        _floats(model.pair_friction[k]),
        _softness(model, "pair", k),
        float(model.pair_gap[k]),
        _floats(model.pair_solreffriction[k]),
    )
    return Pair(int(model.pair_geom1[k]), int(model.pair_geom2[k]), surface)


def _limits(model: Any, prefix: str, k: int) -> tuple[float, ...]:
    is_limited = getattr(model, f"{prefix}_limited")[k] and not is_disabled(
        model, "LIMIT", "CONSTRAINT"
    )
    return _floats(getattr(model, f"{prefix}_range")[k]) if is_limited else ()


def _joint(model: Any, k: int, name: str) -> Resistance:
    friction = _softness(model, "dof", model.jnt_dofadr[k], margin=False)
    return Resistance(name, _limits(model, "jnt", k), _softness(model, "jnt", k), friction)


def _tendon(model: Any, k: int, name: str) -> Resistance:
    loss = float(model.tendon_frictionloss[k]) * (
        not is_disabled(model, "FRICTIONLOSS", "CONSTRAINT")
    )
    limit, friction = (_softness(model, "tendon", k, x, x == "_lim") for x in ("_lim", "_fri"))
    return Resistance(name, _limits(model, "tendon", k), limit, friction, loss)


def _equality(model: Any, k: int) -> Equality:
    import mujoco

    ends, softness = (
        [model.eq_obj1id[k], model.eq_obj2id[k]],
        _softness(model, "eq", k, margin=False),
    )
    if model.eq_type[k] not in (CONNECT, WELD):
        return Equality(softness)
    if model.eq_objtype[k] == int(mujoco.mjtObj.mjOBJ_SITE):
        ends = model.site_bodyid[ends]
    return Equality(softness, tuple(map(int, ends)), float(model.eq_data[k, 10]))
