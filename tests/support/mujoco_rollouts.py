"""States of MuJoCo's own rollouts under random controls, each with what MuJoCo makes of it."""

import copy
from types import SimpleNamespace

import mujoco
import numpy as np
import torch


def converged(source):
    """An `MjModel`, from MJCF text or a path, whose solver runs to the end."""
    is_text = isinstance(source, str) and source.lstrip().startswith("<")
    load = mujoco.MjModel.from_xml_string if is_text else mujoco.MjModel.from_xml_path
    engine = copy.copy(source) if isinstance(source, mujoco.MjModel) else load(str(source))
    engine.opt.solver, engine.opt.iterations, engine.opt.ls_iterations = 2, 200, 100
    engine.opt.tolerance, engine.opt.ls_tolerance = 1e-15, 1e-6
    return engine


def recorded(engine, count, episode=64, shake=1.0, every=1, key=None, spread=1.0):
    """Every episode starts with random velocities of the size `shake`."""
    data, rng, rows = mujoco.MjData(engine), np.random.default_rng(0), []
    low, high = np.where(engine.actuator_ctrllimited[:, None], engine.actuator_ctrlrange, [-1, 1]).T
    middle = (low + high) / 2 if key is None else engine.key(key).ctrl
    for k in range(count):
        if k % episode == 0:
            mujoco.mj_resetDataKeyframe(engine, data, -1 if key is None else engine.key(key).id)
            data.qvel = shake * rng.normal(size=engine.nv)
        if k * every % 5 < every:
            data.ctrl = middle + 0.6 * spread * (high - low) * rng.uniform(-1, 1, engine.nu)
        mujoco.mj_step(engine, data, every - 1) if every > 1 else None
        row = {"q": data.qpos.copy(), "v": data.qvel.copy(), "ctrl": data.ctrl.copy()}
        row["warmstart"] = data.qacc.copy()
        mujoco.mj_forward(engine, data)
        mujoco.mj_rnePostConstraint(engine, data)
        row |= {"sensors": data.sensordata.copy(), "forces": data.cfrc_ext[:, 3:].copy()}
        row |= {"contacts": data.ncon, "rows": data.nefc}
        mujoco.mj_step(engine, data)
        rows.append(row | {"next_q": data.qpos.copy(), "next_v": data.qvel.copy()})
    return SimpleNamespace(**{k: torch.tensor(np.array([x[k] for x in rows])) for k in rows[0]})


def state_of(physics, record, dtype=torch.float64):
    state = physics.state(*(x.to(dtype) for x in (record.q, record.v, record.ctrl)))
    return state._replace(warmstart=record.warmstart.to(dtype))
