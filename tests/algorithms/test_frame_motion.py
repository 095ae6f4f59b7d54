import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

import torchrbd as rbd

from support.compare import assert_matches, random_state
from support.motion import robot
from support.oracle import REFERENCES
from support.robots import CONVENTIONS, urdf_tree

FRAMES = {
    "mixed": ["link3", "link0", "link5", "link2"],
    "ball": ["link3", "link2"],
    "floating": ["link2", "link0"],
}
# Every combination runs as plain PyTorch. Each robot, convention and reference is compiled once.
EVERY = [("torch", k, c, r) for k in FRAMES for c in CONVENTIONS for r in REFERENCES]
COMPILED = [
    ("fused", "mixed", "mujoco", "local"),
    ("fused", "mixed", "isaaclab3", "world_aligned"),
    ("fused", "ball", "isaaclab2", "world_aligned"),
    ("fused", "floating", "pinocchio", "world"),
]
cases = pytest.mark.parametrize(("backend", "kind", "convention", "reference"), EVERY + COMPILED)


def rate_of(function, model, q, v):
    """The exact time derivative of `function(q)` at the velocity `v`."""
    start = torch.zeros_like(v)
    with rbd.backend("torch"):
        return torch.func.jvp(lambda x: function(rbd.integrate(model, q, x)), (start,), (v,))[1]


@cases
def test_against_pinocchio(backend, kind, convention, reference):
    model, oracle = robot(kind, convention)
    q, v, a = random_state(model, 3)
    options = {"frames": FRAMES[kind], "reference": reference}
    with rbd.backend(backend):
        for name in ("frame_velocity", "jacobian_dot"):
            got = getattr(rbd, name)(model, q, v, **options)
            assert_matches(got, oracle.over(name, q, v, **options))
        for spatial in (False, True):
            got = rbd.frame_acceleration(model, q, v, a, spatial=spatial, **options)
            expected = oracle.over("frame_acceleration", q, v, a, spatial=spatial, **options)
            assert_matches(got, expected)


@cases
def test_relative_to_a_frame_against_pinocchio(backend, kind, convention, reference):
    model, oracle = robot(kind, convention)
    q, frames = model.sample(3, dtype=torch.float64), FRAMES[kind]
    poses = oracle.over("forward_kinematics", q, frames=frames)
    jacobians = oracle.over("jacobian", q, frames=frames, reference="world")
    for k in range(len(frames) if backend == "torch" else 1):
        relative = np.linalg.inv(poses[:, k, None]) @ poses
        point = (poses[:, k, None] if reference == "world" else poses)[..., :3, 3:]
        axes = (poses if reference == "local" else poses[:, k, None])[..., :3, :3].swapaxes(-1, -2)
        linear, angular = np.split(jacobians - jacobians[:, k, None], 2, -2)
        linear = linear + np.cross(angular, point, axis=-2)
        with rbd.backend(backend):
            state = rbd.State(model, q)
            assert_matches(state.forward_kinematics(frames, relative_to=frames[k]), relative)
            got = state.jacobian(frames, reference, relative_to=frames[k])
        assert_matches(got, np.concatenate([axes @ linear, axes @ angular], -2))


@pytest.mark.parametrize("reference", REFERENCES)
def test_rates_with_a_replaced_origin_in_each_environment(reference):
    model, _ = robot("mixed", "isaaclab3")
    origin = model.origin.repeat(3, 1, 1, 1)
    origin[..., :3, 3] += torch.randn(3, len(model.link_names), 3, dtype=torch.float64)
    model, (q, v, a) = model.replace(origin=origin), random_state(model, 3)
    options = {"frames": FRAMES["mixed"], "reference": reference}
    with rbd.backend("torch"):
        state = rbd.State(model, q, v)
        jacobian, rate = state.jacobian(**options), state.jacobian_dot(**options)
        velocity = state.frame_velocity(**options)
        # Only world axes at a moving point differentiate to the classical acceleration.
        acceleration = state.frame_acceleration(a, spatial=reference != "world_aligned", **options)
    assert_matches(rate, rate_of(lambda x: rbd.jacobian(model, x, **options), model, q, v))
    v, a = v[:, None, :, None], a[:, None, :, None]
    assert_matches(velocity, (jacobian @ v)[..., 0])
    assert_matches(acceleration, (jacobian @ a + rate @ v)[..., 0])


def test_gradients(backend):
    model = rbd.load(urdf_tree([(0, "revolute"), (1, "revolute")]))

    def everything(q, v, a, origin):
        moved = model.replace(origin=origin)
        return (
            rbd.frame_acceleration(moved, q, v, a, "link2"),
            rbd.jacobian_dot(moved, q, v, "link2"),
            rbd.jacobian(moved, q, "link0", relative_to="link2"),
        )

    inputs = [x.requires_grad_() for x in (*random_state(model, 2), model.origin.clone())]
    assert gradcheck(everything, inputs, fast_mode=True)


def test_float32_is_as_precise_far_from_the_origin(backend):
    model, _ = robot("floating", "pinocchio")
    q, v, _ = random_state(model, 8, dtype=torch.float32)
    far = q + torch.tensor([1e4] * 3 + [0] * 6)
    for query in (
        lambda x: rbd.forward_kinematics(model, x, "link2", relative_to="link0"),
        lambda x: rbd.jacobian(model, x, "link0", "world", relative_to="link2"),
        lambda x: rbd.jacobian_dot(model, x, v, "link2"),
    ):
        assert torch.equal(query(far), query(q))


@pytest.mark.parametrize("reference", REFERENCES)
def test_frames_that_nothing_moves(reference, backend):
    model, _ = robot("mixed", "pinocchio")
    q, v, a = random_state(model, 2)
    still = np.zeros((2, 6, model.nv))
    assert_matches(rbd.frame_acceleration(model, q, v, a, "link0", reference), still[..., 0])
    assert_matches(rbd.jacobian_dot(model, q, v, "link0", reference), still)
    assert_matches(rbd.jacobian(model, q, "link5", reference, relative_to="link4"), still)
    assert rbd.frame_velocity(model, q, v, [], reference).shape == (2, 0, 6)


def test_everything_works_inside_fuse():
    model, _ = robot("floating", "mujoco")

    def motion(q, v, a):
        halfway = rbd.interpolate(model, q, rbd.integrate(model, q, v), 0.5)
        pose = rbd.forward_kinematics(model, halfway, "link2", relative_to="link0")
        return (
            rbd.pose_error(pose, rbd.forward_kinematics(model, q, "link1"))
            + rbd.frame_velocity(model, q, rbd.difference(model, q, halfway), "link2")
            + rbd.frame_acceleration(model, q, v, a, "link2")
            + rbd.jacobian_dot(model, q, v, "link2").sum(-1)
        )

    state = random_state(model, 5)
    with rbd.backend("torch"):
        expected = motion(*state)
    assert_matches(rbd.fuse(motion)(*state), expected)


def test_bad_arguments():
    model = rbd.load("arm7")
    q = model.sample()
    for words, call in [
        ("No frame is named 'toll'", lambda: rbd.jacobian(model, q, relative_to="toll")),
        ("given by its name", lambda: rbd.forward_kinematics(model, q, relative_to=3)),
        ("Unknown reference", lambda: rbd.jacobian_dot(model, q, q, "tool", "body")),
        ("spatial must be", lambda: rbd.frame_acceleration(model, q, q, q, spatial="no")),
        ("needs velocities", lambda: rbd.State(model, q).frame_velocity()),
    ]:
        with pytest.raises(rbd.ArgumentError, match=words):
            call()
