import numpy as np
import pytest
import torch

import torchrbd as rbd

from support.compare import assert_matches
from support.differential import check_along_a_line
from support.motion import exp6, robot
from support.oracle import Oracle
from support.robots import chain_urdf

DOUBLE = torch.float64
TIGHT = {"position_tolerance": 1e-12, "rotation_tolerance": 1e-12}
TWO, FOUR = rbd.load(chain_urdf(2)), rbd.load(chain_urdf(4))


def test_a_redundant_arm_moves_by_the_pseudoinverse(backend):
    q = 0.7 * FOUR.sample(dtype=DOUBLE)
    target = rbd.forward_kinematics(FOUR, q, "link4")[:3, 3]
    expected = np.linalg.pinv(Oracle(chain_urdf(4), FOUR).jacobian(q.numpy(), ["link4"])[0][:3])

    def solve(x):
        return rbd.solve_ik(FOUR, {"link4": x}, q).q

    assert_matches(torch.autograd.functional.jacobian(solve, target), expected, 1e-10)
    assert_matches(torch.func.jacrev(solve)(target), expected, 1e-10)
    assert_matches(torch.func.jacfwd(solve)(target), expected, 1e-10)


@pytest.mark.parametrize("convention", ["pinocchio", "isaaclab2"])
def test_poses_with_a_floating_base(convention):
    model, _ = robot("floating", convention)
    q = model.sample(3, dtype=DOUBLE)
    q[:, 7:] *= 0.5

    def solve(twist):
        targets = rbd.forward_kinematics(model, q, "link2") @ exp6(twist)
        return rbd.solve_ik(model, {"link2": targets}, q, **TIGHT).q

    with rbd.backend("torch"):
        check_along_a_line(solve, torch.zeros(3, 6, dtype=DOUBLE), 1e-6, 1e-5)


@pytest.mark.parametrize("varied", ["target", "weights", "origin"])
@pytest.mark.parametrize("field", ["q", "error"])
def test_unreachable_targets_and_joints_at_a_limit(varied, field):
    given = {
        "target": torch.randn(12, 6, dtype=DOUBLE),
        "weights": 0.5 + torch.rand(12, 6, dtype=DOUBLE),
        "origin": torch.zeros(12, 3, 6, dtype=DOUBLE),
    }

    def solve(target, weights, origin, **options):
        model = TWO.replace(origin=TWO.origin @ exp6(origin))
        return rbd.solve_ik(model, {"link2": exp6(target)}, weights={"link2": weights}, **options)

    found = solve(**given)
    assert not found.success.any() and 0 < (found.q.abs() == 2).sum() < 12

    def result(x):
        return getattr(solve(**given | {varied: x}, q0=found.q, restarts=0), field).view(12, -1)

    check_along_a_line(result, given[varied], 3e-4, 1e-3)


def test_a_batch_that_is_partly_reachable_has_finite_gradients():
    model = rbd.load("arm7")
    targets = torch.tensor([[0.3, 0.2, 0.5], [2, 1, 1], [0, 0, 5]], requires_grad=True)
    result = rbd.solve_ik(model, {"tool": targets})
    assert result.success.tolist() == [True, False, False]
    reached = rbd.forward_kinematics(model, result.q, "tool")[:, :3, 3]
    (follows,) = torch.autograd.grad(reached[:, 0].sum(), targets, retain_graph=True)
    assert_matches(follows[0], [1.0, 0, 0], 1e-5)
    # Out of reach, the tool lies on a sphere about the shoulder.
    shoulder = rbd.forward_kinematics(model, model.neutral(), "link2")[:3, 3]
    way = targets - shoulder
    on_sphere = way / way.norm(dim=1, keepdim=True) * (reached[2] - shoulder).norm().detach()
    assert_matches(follows[1:], torch.autograd.grad(on_sphere[:, 0].sum(), targets)[0][1:], 1e-2)
    (away,) = torch.autograd.grad(result.error.sum(), targets)
    assert_matches(away[1:], torch.nn.functional.normalize(targets - reached)[1:], 1e-3)


def test_float32_keeps_the_gradient_of_a_lightly_weighted_target():
    q = 0.5 * TWO.sample(dtype=DOUBLE)
    poses = rbd.forward_kinematics(TWO, q, ["link1", "link2"])
    twists = 0.1 * torch.randn(2, 6, dtype=DOUBLE)

    def solve(x):
        first, second = (poses @ exp6(x.double())).to(x.dtype)
        targets, weights = {"link1": first, "link2": second}, {"link2": 1e-3}
        return rbd.solve_ik(TWO, targets, q.to(x.dtype), weights=weights, restarts=0).q[None, 1:]

    check_along_a_line(lambda x: solve(x[0]), twists[None], 1e-3, 1e-2)
    single, double = (torch.func.jacrev(solve)(x) for x in (twists.float(), twists))
    assert_matches(single, double, 1e-3)


def test_a_second_derivative_raises():
    target = rbd.forward_kinematics(FOUR, FOUR.sample(dtype=DOUBLE), "link4")[:3, 3]

    def total(x):
        return rbd.solve_ik(FOUR, {"link4": x}).q.sum()

    for second in (
        lambda x: torch.autograd.functional.hessian(total, x),
        torch.func.hessian(total),
        torch.func.jacrev(torch.func.jacfwd(total)),
        torch.func.jacfwd(torch.func.jacfwd(total)),
    ):
        with pytest.raises(rbd.ArgumentError, match="first derivatives only"):
            second(target)
