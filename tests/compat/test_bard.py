import copy
import pickle

import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd
from torchrbd.compat import NotCoveredError, bard

from support.compare import assert_matches
from support.robots import urdf_tree

# The file lists the root's joints against the alphabet, and one joint mimics another.
URDF = urdf_tree([(0, "revolute"), (0, "prismatic"), (1, "fixed"), (3, "revolute", 1)]).replace(
    '"joint1"', '"wrist"'
)
JOINTS = ["wrist", "joint4", "joint2"]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "robot.urdf").write_text(URDF)
    return tmp_path / "robot.urdf"


@pytest.fixture
def model(path):
    with rbd.backend("torch"):
        yield bard.build_model_from_urdf(path, floating_base=True)


def draw(model, batch=2):
    q = torch.randn(batch, model.nq, dtype=model.dtype)
    if model.has_floating_base:
        q[:, 3:7] /= q[:, 3:7].norm(dim=1, keepdim=True)
    return q, *torch.randn(2, batch, model.nv, dtype=model.dtype)


def everything(model, q, v, a, gravity=None):
    data, tip = bard.create_data(model), model.get_frame_id("link4")
    assert bard.update_kinematics(model, data, q, v) is data
    return (
        bard.forward_kinematics(model, data, tip),
        bard.jacobian(model, data, tip),
        bard.jacobian(model, data, tip, reference_frame="local"),
        bard.spatial_acceleration(model, data, a, tip),
        bard.spatial_acceleration(model, data, a, tip, reference_frame="local"),
        bard.rnea(model, data, a, gravity=gravity),
        bard.aba(model, data, a, gravity=gravity),
        bard.crba(model, data),
    )


@pytest.mark.parametrize("floating", [False, True])
def test_against_pinocchio(path, floating, backend):
    model = bard.build_model_from_urdf(path, floating_base=floating)
    oracle = pin.buildModelFromXML(URDF, *[pin.JointModelFreeFlyer()] * floating)
    oracle.gravity.linear = np.array([1.0, 2.0, -3.0])
    data, tip = oracle.createData(), oracle.getFrameId("link4")
    joints = [oracle.joints[oracle.getJointId(name)] for name in JOINTS]
    in_q = [0, 1, 2, 6, 3, 4, 5] * floating + [joint.idx_q for joint in joints]
    in_v = [*range(6)] * floating + [joint.idx_v for joint in joints]
    state = draw(model)
    q, v, a = (x[1].numpy()[np.argsort(i)] for x, i in zip(state, (in_q, in_v, in_v), strict=True))

    pin.forwardKinematics(oracle, data, q, v, a)
    references = (pin.WORLD, pin.LOCAL)
    accelerations = [pin.getFrameAcceleration(oracle, data, tip, r).vector for r in references]
    expected = [
        pin.updateFramePlacement(oracle, data, tip).homogeneous,
        *(pin.computeFrameJacobian(oracle, data, q, tip, r)[:, in_v] for r in references),
        *accelerations,
        pin.rnea(oracle, data, q, v, a)[in_v],
        pin.aba(oracle, data, q, v, a)[in_v],
        pin.crba(oracle, data, q)[np.ix_(in_v, in_v)],
    ]
    got = everything(model, *state, gravity=torch.tensor([1.0, 2.0, -3.0]))
    for ours, theirs in zip(got, expected, strict=True):
        assert_matches(ours[1], theirs)


def test_names_are_depth_first_and_ids_breadth_first(model):
    names = ["floating_base", "link0", "link1", "link3", "link4", "link2"]
    assert model.get_frame_names(exclude_fixed=False) == names
    assert [model.get_frame_id(name) for name in names] == [0, 1, 2, 4, 5, 3]
    assert model.get_frame_names() == ["link1", "link4", "link2"]
    assert model.get_joint_names() == model.get_joint_parameter_names() == JOINTS
    assert (model.nq, model.nv, model.n_joints, model.n_frames) == (10, 9, 3, 6)
    assert [limit.tolist() for limit in model.joint_limits] == [[-2] * 3, [2] * 3]


def test_results_and_state_share_no_memory(model):
    (q, v, _), data = draw(model), model.create_data()
    expected = [bard.jacobian(model, data, frame, q=q).clone() for frame in range(6)]
    bard.update_kinematics(model, data, q, v)
    q[:, 7:] += 1
    elsewhere, pose = bard.jacobian(model, data, 0, q=q[:1], return_pose=True)
    assert (elsewhere.shape, data.batch_size, data.has_velocity) == ((1, 6, 9), 2, True)
    assert_matches(pose[0, :3, 3], q[0, :3])
    got = [bard.jacobian(model, data, frame) for frame in range(6)]
    assert_matches(torch.stack(got), torch.stack(expected))


def test_gradients(model):
    inputs = [x.requires_grad_() for x in (*draw(model), model.gravity.clone())]
    assert torch.autograd.gradcheck(
        lambda *x: torch.cat([y.flatten() for y in everything(model, *x)]), inputs, fast_mode=True
    )


def test_dtype_and_gravity(model):
    q, v, _ = draw(model)
    data = bard.update_kinematics(model.to(torch.float32), model.create_data(), q, 0 * v)
    assert bard.rnea(model, data, v).dtype == model.joint_limits[0].dtype == torch.float32
    assert model.to(torch.float64).gravity.tolist() == [0, 0, -9.81]
    bard.update_kinematics(model, data, q, 0 * v)
    weight = bard.rnea(model, data, 0 * v)
    model.gravity *= 2
    assert_matches(bard.rnea(model, data, 0 * v), 2 * weight)


def test_packing(model):
    q, v, _ = draw(model)
    assert [part.shape[1] for part in (*model.unpack_q(q), *model.unpack_v(v))] == [7, 3, 6, 3]
    assert torch.equal(model.pack_q(*model.unpack_q(q[0].tolist())), q[:1])
    assert torch.equal(model.pack_v(*model.unpack_v(v.numpy())), v)
    named = {"joint2": 0.1, "wrist": np.array([1.0, 2.0]), "joint4": 3}
    assert model.ensure_tensor(named).tolist() == [[1, 3, 0.1], [2, 3, 0.1]]


def test_copies(model):
    data = bard.update_kinematics(model, model.create_data(), draw(model)[0])
    for pair in (copy.deepcopy((model, data)), pickle.loads(pickle.dumps((model, data)))):
        assert torch.equal(bard.crba(*pair), bard.crba(model, data))


def test_errors(model, path):
    (q, v, _), data = draw(model), bard.create_data(model, max_batch_size=1)
    for call, kind, message in [
        (lambda: bard.crba(model, data), ValueError, "update_kinematics"),
        (lambda: bard.update_kinematics(model, data, q), ValueError, "exceeds max_batch_size"),
        (lambda: bard.update_kinematics(model, data, q[0]), ValueError, r"expected \(B, 10\)"),
        (lambda: bard.aba(model, bard.update_kinematics(model, data, q[:1]), v), ValueError, "qd"),
        (lambda: bard.jacobian(model, data, 1, reference_frame="base"), ValueError, "'local'"),
        (lambda: bard.jacobian(model, data, 6), IndexError, "not below 6"),
        (lambda: model.get_frame_id("link9"), KeyError, "link4"),
        (lambda: model.ensure_tensor({"wrist": 1}), ValueError, "joint4"),
        (lambda: bard.build_model_from_urdf(path.parent / "no.urdf"), FileNotFoundError, "no.urdf"),
        (lambda: bard.transforms, NotCoveredError, "not covered"),
        (lambda: data.Xup, NotCoveredError, "not covered"),
        (lambda: setattr(model, "I_spatial", 0), NotCoveredError, "not covered"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            call()
        assert isinstance(caught.value, rbd.Error)
