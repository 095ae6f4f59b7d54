"""MuJoCo's own answers, for a model in its convention."""

import mujoco
import numpy as np
import torch

import torchrbd as rbd

from support.compare import assert_matches, random_state

TOLERANCE = 1e-9


def at(engine, q, v=0.0, ctrl=0.0):
    """MuJoCo's data after a forward pass at one state."""
    data = mujoco.MjData(engine)
    data.qpos[:], data.qvel[:], data.ctrl[:] = map(np.asarray, (q, v, ctrl))
    mujoco.mj_forward(engine, data)
    return data


def mass_matrix(engine, data):
    matrix = np.zeros((engine.nv, engine.nv))
    mujoco.mj_fullM(engine, data, matrix)
    return matrix


def frame_names(engine, model):
    """Every body and then every site, as the model calls them."""
    sites = [engine.site(k).name or f"site#{k}" for k in range(engine.nsite)]
    return [*model.link_names, *(f"site:{name}" for name in sites)]


def poses(engine, data):
    result = np.tile(np.eye(4), (engine.nbody + engine.nsite, 1, 1))
    result[:, :3, :3] = np.concatenate([data.xmat, data.site_xmat]).reshape(-1, 3, 3)
    result[:, :3, 3] = np.concatenate([data.xpos, data.site_xpos])
    return result


def jacobians(engine, data):
    result = np.zeros((engine.nbody + engine.nsite, 6, engine.nv))
    for body, rows in enumerate(result[: engine.nbody]):
        mujoco.mj_jacBody(engine, data, rows[:3], rows[3:], body)
    for site, rows in enumerate(result[engine.nbody :]):
        mujoco.mj_jacSite(engine, data, rows[:3], rows[3:], site)
    return result


def acceleration(engine, data, tau):
    """Under `tau` alone, without springs, actuators or constraints."""
    result = np.zeros((1, engine.nv))
    mujoco.mj_solveM(engine, data, result, (tau - data.qfrc_bias)[None])
    return result[0]


def comparisons(model, engine, samples=3):
    """Each quantity's name, with our value and MuJoCo's at random states."""
    q, v, a = random_state(model, samples)
    frames, states = frame_names(engine, model), [at(engine, *x) for x in zip(q, v, strict=True)]
    masses = np.array([mass_matrix(engine, data) for data in states])
    bias = np.array([data.qfrc_bias for data in states])
    pushed = [acceleration(engine, *x) for x in zip(states, a.numpy(), strict=True)]
    yield "qpos0", model.neutral(dtype=torch.float64), engine.qpos0
    yield "poses", rbd.forward_kinematics(model, q, frames), [poses(engine, d) for d in states]
    yield "jacobians", rbd.jacobian(model, q, frames), [jacobians(engine, d) for d in states]
    yield "mass matrix", rbd.crba(model, q), masses
    yield "bias", rbd.rnea(model, q, v, 0 * a), bias
    yield "forces", rbd.rnea(model, q, v, a), bias + (masses @ a.numpy()[..., None])[..., 0]
    yield "acceleration", rbd.aba(model, q, v, a), pushed


def check_against_mujoco(model, engine):
    for _, ours, theirs in comparisons(model, engine):
        assert_matches(ours, np.array(theirs), TOLERANCE)


def check_forces(model, engine, samples=4):
    """Tendons, springs and actuators, at random states and controls."""
    (q, v, _), ctrl = random_state(model, samples), 2 * torch.randn(samples, engine.nu).double()
    states = [at(engine, *x) for x in zip(q, v, ctrl, strict=True)]
    ours = {
        "ten_length": rbd.tendon_length(model, q),
        "ten_velocity": (rbd.tendon_jacobian(model, q) @ v[..., None])[..., 0],
        "qfrc_passive": rbd.spring_torque(model, q, v) - model.damping * v,
        "actuator_force": rbd.actuator_force(model, q, v, ctrl),
        "qfrc_actuator": rbd.actuator_torque(model, q, v, ctrl),
    }
    for field, value in ours.items():
        assert_matches(value, np.array([getattr(data, field) for data in states]), 1e-10)
