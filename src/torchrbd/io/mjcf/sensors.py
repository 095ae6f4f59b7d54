"""A compiled model's sensors."""

from typing import Any

import numpy as np

from torchrbd.io.mjcf.compiler import names_of
from torchrbd.io.mjcf.frames import place_of
from torchrbd.model.description import IDENTITY
from torchrbd.model.scene import KINDS, Place, Sensor

_FIELDS = ("found", "force", "torque", "dist", "pos", "normal", "tangent")
_REDUCTIONS = ("none", "mindist", "maxforce", "netforce")
_TARGETS, _PLACES = ("joint", "tendon", "actuator"), ("body", "xbody", "geom", "site")


def read_sensors(model: Any) -> tuple[Sensor, ...]:
    """The `kind` of one that is set up in a way that is not covered says so."""
    return tuple(_sensor(model, k, name) for k, name in enumerate(names_of(model, "sensor")))


def _sensor(model: Any, k: int, name: str) -> Sensor:
    import mujoco

    kind = mujoco.mjtSensor(model.sensor_type[k]).name.partition("_")[2].lower()
    objects = [
        (mujoco.mjtObj(types[k]).name.partition("_")[2].lower(), int(numbers[k]))
        for types, numbers in (
            (model.sensor_objtype, model.sensor_objid),
            (model.sensor_reftype, model.sensor_refid),
        )
    ]
    sensor = Sensor(name, kind, int(model.sensor_dim[k]))
    timing = (getattr(model, f"sensor_{x}", None) for x in ("delay", "interval"))
    if any(x is not None and np.any(x[k]) for x in timing):
        return sensor._replace(kind=f"{kind} with a delay or an interval")
    if any(what == "camera" for what, _ in objects):
        return sensor._replace(kind=f"{kind} on a camera")
    if kind == "contact":
        flags, reduce = model.sensor_intprm[k, :2]
        return sensor._replace(
            places=tuple(_place(model, *x) for x in objects if x[0] == "site"),
            geoms=tuple(_geoms(model, *x) for x in objects),
            fields=tuple(x for bit, x in enumerate(_FIELDS) if flags >> bit & 1),
            reduce=_REDUCTIONS[reduce],
        )
    (what, number), _ = objects
    return sensor._replace(
        cutoff=float(model.sensor_cutoff[k]),
        places=tuple(_place(model, *x) for x in objects if x[0] in _PLACES and x[1] >= 0),
        target=names_of(model, what)[number] if what in _TARGETS else "",
    )


def _place(model: Any, what: str, number: int) -> Place:
    if what in ("body", "xbody"):
        link, turn = number, model.body_iquat[number] if what == "body" else np.eye(4)[0]
        place = Place(
            link, place_of(model, "body", link) if what == "body" else IDENTITY, what == "body"
        )
    else:
        link, turn, kind, size = (
            getattr(model, f"{what}_{x}")[number] for x in ("bodyid", "quat", "type", "size")
        )
        place = Place(
            int(link),
            place_of(model, what, number),
            False,
            KINDS[min(kind, 7)],
            tuple(size.tolist()),
        )
    turns = [turn]
    while link:
        is_free = model.body_jntnum[link] and model.jnt_type[model.body_jntadr[link]] == 0
        turns.append(np.eye(4)[0] if is_free else model.body_quat[link])
        link = model.body_parentid[link]
    return place._replace(turns=tuple(tuple(np.roll(x, -1).tolist()) for x in turns))


def _geoms(model: Any, what: str, number: int) -> tuple[int, ...] | None:
    """Those that one side of a contact sensor names. An xbody stands for its subtree."""
    if what not in ("geom", "body", "xbody"):
        return None
    bodies = {number}
    for body in range(number + 1, model.nbody * (what == "xbody")):
        bodies |= {body} if model.body_parentid[body] in bodies else set()
    own = np.flatnonzero(np.isin(model.geom_bodyid, list(bodies)))
    return (number,) if what == "geom" else tuple(own.tolist())
