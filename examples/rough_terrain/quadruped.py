"""What the task needs to know of a quadruped, found from its MJCF without any names."""

import mujoco
import numpy as np

BASE, FEET = "task_base", [f"task_foot_{k}" for k in range(4)]  # sites that are added
QUADRANTS = [(1, 1), (1, -1), (-1, 1), (-1, -1)]  # signs of each foot's x and y
GROUNDS = (mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD)


class Unsuitable(Exception):
    """The file does not describe a robot that this task can train."""


class Quadruped:
    """A robot that stands level at the keyframe `key`, or else at its first, and faces along x.

    Attributes:
        engine: The compiled scene, with a level floor, and sites at the base and on the soles.
        q: `(nq,)`: the keyframe.
        ctrl: `(actuators,)`: the servos' positions there.
        height: Of the base above the soles there, in m.
    """

    def __init__(self, path, key=None):
        try:
            self._spec = spec = mujoco.MjSpec.from_file(str(path))
            floors = [x for x in spec.worldbody.geoms if x.type in GROUNDS]
            self._floor = floors[0] if floors else spec.worldbody.add_geom()
            self._floor.type, self._floor.hfieldname = GROUNDS[0], ""
            self._floor.size, self._floor.pos = (0, 0, 1), (0, 0, 0)
            engine = spec.compile()
        except ValueError as error:
            raise Unsuitable(f"{path} cannot be loaded: {error}") from None
        _check(engine, key)
        self.q = engine.key(key or 0).qpos.copy()
        self.q[:7] = 0, 0, 10, 1, 0, 0, 0
        data = mujoco.MjData(engine)
        data.qpos = self.q
        mujoco.mj_forward(engine, data)
        self.ctrl = data.actuator_length.copy()

        soles = _soles(engine, data, self._floor.id)
        self.height = self.q[2] - np.mean([point[2] for _, point in soles])
        self.q[2] = self.height
        spec.bodies[engine.jnt_bodyid[0]].add_site(name=BASE)
        for name, (body, point) in zip(FEET, soles, strict=True):
            local = (point - data.xpos[body]) @ data.xmat[body].reshape(3, 3)
            spec.bodies[body].add_site(name=name, pos=local)
        self.engine = spec.compile()

    def on(self, field, size):
        """The scene for MuJoCo, converged, on a square height field around the origin."""
        spec, heights = self._spec.copy(), field.heights.numpy()
        low, span = heights.min(), max(np.ptp(heights), 1e-9)
        spec.add_hfield(
            name="task_ground",
            size=(size / 2, size / 2, span, 1),
            nrow=len(heights),
            ncol=len(heights),
            userdata=((heights.T - low) / span).ravel(),
        )
        floor = spec.geoms[self._floor.id]
        floor.type, floor.hfieldname, floor.pos = GROUNDS[1], "task_ground", (0, 0, low)
        spec.option.iterations, spec.option.ls_iterations = 100, 50
        return spec.compile()


def _check(engine, key):
    free = np.flatnonzero(engine.jnt_type == mujoco.mjtJoint.mjJNT_FREE)
    if free.tolist() != [0] or engine.nq != engine.nv + 1:
        raise Unsuitable(
            "It needs an MJCF whose first joint is free, and all others hinges or slides."
        )
    gain = engine.actuator_gainprm[:, 0]
    if not engine.nu or (gain <= 0).any() or (engine.actuator_biasprm[:, 1] != -gain).any():
        raise Unsuitable("The robot needs actuators, all of which are position servos.")
    keys = [engine.key(k).name for k in range(engine.nkey)]
    if not keys or (key and key not in keys):
        raise Unsuitable(f"The file needs a keyframe {key or 'that stands'}, and has {keys}.")


def _soles(engine, data, floor):
    """In each quadrant, the lowest point that can touch the floor: its body, and where it is."""
    paired = {*engine.pair_geom1[engine.pair_geom2 == floor]}
    paired |= {*engine.pair_geom2[engine.pair_geom1 == floor]}
    touches = engine.geom_contype & engine.geom_conaffinity[floor]
    touches |= engine.geom_conaffinity & engine.geom_contype[floor]
    points = []
    for geom, body in enumerate(engine.geom_bodyid):
        if engine.body_weldid[body] and (touches[geom] or geom in paired):
            ends = np.zeros(6)
            mujoco.mj_geomDistance(engine, data, floor, geom, 100.0, ends)
            points.append((body, ends[3:]))
    legs = [[x for x in points if (x[1][:2] * signs > 0).all()] for signs in QUADRANTS]
    soles = [min(leg, key=lambda x: x[1][2]) for leg in legs if leg]
    if len({body for body, _ in soles}) < 4:
        raise Unsuitable("The robot needs four feet around its base that collide with the floor.")
    return soles
