"""Recover a floor's friction and a robot's payload from a recording, by gradients of `sim.load`.

    pip install ".[mujoco]"
    python examples/identify_by_simulation.py

A robot on four feet swings a loaded arm so hard that it slides at times. MuJoCo records it. The fit
simulates a few steps from each recorded state, and compares the velocities with the record.
Short rollouts keep the loss smooth, where one long one would drift off at the first wrong slip.
"""

import argparse

import mujoco
import numpy as np
import torch

from torchrbd import sim

ROBOT = """
<mujoco>
  <option timestep="0.002" integrator="implicitfast" cone="elliptic" tolerance="1e-12"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" contype="1" priority="1" friction="{friction}"/>
    <body name="base" pos="0 0 0.05">
      <freejoint/>
      <geom type="box" size="0.25 0.2 0.02" mass="3"/>
      <geom size="0.02" pos="0.25 0.2 -0.03" conaffinity="1"/>
      <geom size="0.02" pos="0.25 -0.2 -0.03" conaffinity="1"/>
      <geom size="0.02" pos="-0.25 0.2 -0.03" conaffinity="1"/>
      <geom size="0.02" pos="-0.25 -0.2 -0.03" conaffinity="1"/>
      <body name="arm" pos="0 0 0.05">
        <joint name="shoulder" axis="0 0 1" armature="0.01"/>
        <geom type="capsule" size="0.015" fromto="0 0 0 0.25 0 0" mass="0.3"/>
        <body name="payload" pos="0.25 0 0">
          <inertial pos="0 0 0" mass="{payload}" diaginertia="1e-4 1e-4 1e-4"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator><position joint="shoulder" kp="20" kv="1"/></actuator>
</mujoco>
"""
GUESS = {"friction": 1.0, "payload": 0.2}
ROLLOUTS, STEPS = 200, 10


def record(friction, payload):
    """`q` and `v` at the ends of all rollouts `(ROLLOUTS + 1, ...)`, and `ctrl` during each."""
    model = mujoco.MjModel.from_xml_string(ROBOT.format(friction=friction, payload=payload))
    data, time = mujoco.MjData(model), np.arange(ROLLOUTS) * STEPS * model.opt.timestep
    controls = (np.sin(8 * time) * np.sin(0.8 * time))[:, None]
    mujoco.mj_step(model, data, 100)  # to settle on the floor
    q, v = [data.qpos.copy()], [data.qvel.copy()]
    for data.ctrl in controls:
        mujoco.mj_step(model, data, STEPS)
        q.append(data.qpos.copy())
        v.append(data.qvel.copy())
    return tuple(torch.tensor(np.array(x)) for x in (q, v, controls))


def fit(q, v, ctrl):
    """The friction, and the payload in kg. It starts from `GUESS`."""
    physics = sim.load(ROBOT.format(**GUESS))
    start = physics.state(q[:-1], v[:-1], ctrl)
    floor, link = physics.geom_names.index("floor"), physics.model.link_names.index("payload")
    # Logarithms keep both positive.
    logs = torch.tensor([*GUESS.values()], dtype=torch.float64).log().requires_grad_()
    optimiser = torch.optim.LBFGS([logs], max_iter=50, line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        friction, mass = physics.geom_friction.clone(), physics.model.mass.clone()
        friction[floor, 0], mass[link] = logs.exp()
        end = physics.replace(geom_friction=friction, mass=mass).step(start, steps=STEPS)
        loss = (end.v - v[1:]).square().sum()
        loss.backward()
        return loss

    optimiser.step(closure)
    return dict(zip(GUESS, logs.exp().tolist(), strict=True))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--friction", type=positive, default=0.35, help="the true one")
    parser.add_argument("--payload", type=positive, default=0.8, help="the true one, in kg")
    truth = vars(parser.parse_args(arguments))
    q, v, ctrl = record(**truth)
    sliding = (v[:, :2].norm(dim=1) > 0.02).double().mean()
    print(f"The robot slides for {sliding:.0%} of the recording.")
    if not sliding:
        parser.exit(1, "So the recording does not show how large the friction is.\n")
    found = fit(q, v, ctrl)
    for name, value in found.items():
        error = value / truth[name] - 1
        print(
            f"{name}: guessed {GUESS[name]}, found {value:.4f}, truly {truth[name]} ({error:+.2%})"
        )
    return found


def positive(text):
    if not 0 < float(text) < np.inf:
        raise ValueError(text)
    return float(text)


if __name__ == "__main__":
    main()
