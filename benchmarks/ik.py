"""Inverse kinematics on reachable poses: success rate and time, beside pytorch_kinematics.

    pip install pytorch_kinematics
    python benchmarks/ik.py xarm7.urdf link7

Both solvers work in float32, and one judge checks their answers in float64: within the limits,
0.1 mm and 0.1 mrad. pytorch_kinematics runs all its starts at once, so it is timed with more and
more of them until it solves 99%.
"""

import argparse
import importlib.util
import sys
from pathlib import Path

import torch

import torchrbd as rbd
from torchrbd.cli.bench import median_seconds

TOLERANCE, WANTED = 1e-4, 0.99
PEER_STARTS = (1, 2, 3, 4, 6, 10, 20, 40)


def success_rate(model, frame, targets, q):
    """The share of targets that some attempt in `q (targets, attempts, nq)` meets."""
    pose = rbd.forward_kinematics(model, q.double(), frame)
    misses = rbd.pose_error(pose, targets.double()[:, None]).unflatten(-1, (2, 3)).norm(dim=-1)
    rounding = 1e-6  # a limit in float32 may lie just outside the exact one
    within = (q >= model.lower_limit - rounding) & (q <= model.upper_limit + rounding)
    return ((misses <= TOLERANCE).all(-1) & within.all(-1)).any(-1).double().mean().item()


def measure(name, solve, model, frame, targets):
    def finished():
        q = solve()
        if q.is_cuda:
            torch.cuda.synchronize()
        return q

    rate = success_rate(model, frame, targets.cpu(), finished().cpu())
    seconds = median_seconds(finished)
    print(f"{name:<32} {rate:8.2%} {1e3 * seconds:10.1f} ms")
    return rate, seconds


def peer_solvers(path, model, frame, targets):
    import pytorch_kinematics as pk

    chain = pk.build_serial_chain_from_urdf(path.read_bytes(), frame).to(device=targets.device)
    q = model.sample(16, device=targets.device)
    theirs = chain.forward_kinematics(q).get_matrix()
    torch.testing.assert_close(theirs, rbd.forward_kinematics(model, q, frame), atol=1e-5, rtol=0)
    goal = pk.Transform3d(matrix=targets, device=targets.device)
    for starts in PEER_STARTS:
        solver = pk.PseudoInverseIK(
            chain,
            pos_tolerance=TOLERANCE,
            rot_tolerance=TOLERANCE,
            retry_configs=model.sample(starts, device=targets.device),
            early_stopping_any_converged=True,
            early_stopping_no_improvement=None,  # with it, few targets reach this tolerance
        )
        yield starts, lambda solver=solver: solver.solve(goal).solutions


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("urdf", type=Path, help="a serial arm")
    parser.add_argument("frame", help="its last link")
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    torch.manual_seed(0)
    model, frame = rbd.load(options.urdf), options.frame
    targets = rbd.forward_kinematics(model, model.sample(options.batch), frame).to(options.device)
    print(f"{options.batch} poses on {options.device}, {torch.get_num_threads()} threads")
    print(f"{'solver':<32} {'solved':>8} {'time':>13}")
    problem = (model, frame, targets)
    _, ours = measure(
        "torchrbd", lambda: rbd.solve_ik(model, {frame: targets}).q[:, None], *problem
    )
    if importlib.util.find_spec("pytorch_kinematics") is None:
        sys.exit("For the comparison, pip install pytorch_kinematics.")
    for starts, solve in peer_solvers(options.urdf, *problem):
        rate, seconds = measure(f"pytorch_kinematics, {starts} starts", solve, *problem)
        if rate >= WANTED:
            break
    print(f"torchrbd is {seconds / ours:.1f} times as fast as the last of these.")


if __name__ == "__main__":
    main()
