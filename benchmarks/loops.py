"""Time loop_dynamics against a loop over Pinocchio's constraintDynamics, and compare the two.

python benchmarks/loops.py 2f85.xml
python benchmarks/loops.py robot_delta/robot.urdf --loop closedloop1_A closedloop1_B 6d \\
    --loop closedloop2_B closedloop2_A 6d --loop closedloop3_A closedloop3_B 6d \\
    --start 2.1 0.6 0.7 -1.4 -1.7 0.2 -2 -1.3 0.7 1 2.5 -1.5 -1.9 -0.8
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pinocchio as pin
import torch

import torchrbd as rbd
from torchrbd.api.toolkit import constants_of
from torchrbd.cli.bench import median_seconds

KINDS = {"point": pin.ContactType.CONTACT_3D, "6d": pin.ContactType.CONTACT_6D}
HINGES = {(1, 0, 0): pin.JointModelRX, (0, 1, 0): pin.JointModelRY, (0, 0, 1): pin.JointModelRZ}


class Peer:
    """A model in Pinocchio's convention, rebuilt in Pinocchio, with point contacts at `frames`.

    Pinocchio has no constraint that couples joints, so those are left out.
    """

    def __init__(self, model, frames=(), mu=1e-8, iterations=2):
        description, self.model, self._frames = constants_of(model).description, pin.Model(), {}
        self.model.gravity.linear = model.gravity.numpy()
        for link in description.links:
            self._add(link, description.links[link.parent].name if link.parent >= 0 else None)
        for site in description.sites:
            self._frames[f"site:{site.name}"] = self._place(site.parent, site.pose)
            self._frames.setdefault(site.name, self._frames[f"site:{site.name}"])
        self.model.armature = model.armature.numpy()
        ends = [
            (x.kind, *self._place(x.first, x.first_pose), *self._place(x.second, x.second_pose))
            for x in description.loops
            if x.kind not in ("joint", "tendon")
        ]
        ends += [("point", *self._place(frame), *self._place(None)) for frame in frames]
        self.constraints = pin.StdVec_RigidConstraintModel()
        self.states, self.data = pin.StdVec_RigidConstraintData(), self.model.createData()
        for kind, *places in ends:
            self.constraints.append(
                pin.RigidConstraintModel(KINDS[kind], self.model, *places, pin.LOCAL)
            )
            self.states.append(self.constraints[-1].createData())
        pin.initConstraintDynamics(self.model, self.data, self.constraints, self.states)
        # Redundant rows need the proximal iterations. More of them would only slow it down.
        self.settings = pin.ProximalSettings(1e-10, 1e-14, mu, iterations)

    def accelerations(self, states, results):
        """Pinocchio has no batched call."""
        model, data, more = self.model, self.data, (self.constraints, self.states, self.settings)
        for row, state in enumerate(states):
            results[row] = pin.constraintDynamics(model, data, *state, *more)
        return results

    def _place(self, frame, pose=None):
        joint, placement = self._frames.get(frame, (0, pin.SE3.Identity()))
        return joint, placement if pose is None else placement * pin.SE3(np.array(pose))

    def _add(self, link, parent):
        joint, placement = self._place(parent, link.origin)
        for own in link.joints:
            anchor = pin.SE3(np.eye(3), np.array(own.anchor))
            placement = placement * anchor
            if own.moves:
                kind, to_rest = _joint_model(own)
                joint = self.model.addJoint(joint, kind, placement * to_rest, own.name)
                placement = pin.SE3.Identity()
            self._frames.setdefault(own.name, (joint, placement))
            placement = placement * anchor.inverse()
        self._frames[link.name] = joint, placement
        inertia = pin.Inertia(link.mass, np.array(link.com), np.array(link.inertia))
        self.model.appendBodyToJoint(joint, inertia, placement)


def _joint_model(joint):
    """Pinocchio's joint, and the shift that puts its zero where the file has it."""
    if joint.nv > 1:
        kind = pin.JointModelSpherical if joint.kind == "ball" else pin.JointModelFreeFlyer
        return kind(), pin.SE3.Identity()
    axis = np.array(joint.axis)
    if joint.kind == "prismatic":
        return pin.JointModelPrismaticUnaligned(axis), pin.SE3(np.eye(3), -joint.neutral[0] * axis)
    kind = HINGES.get(joint.axis, partial(pin.JointModelRevoluteUnaligned, axis))
    return kind(), pin.SE3(pin.exp3(-joint.neutral[0] * axis), np.zeros(3))


def closed_states(model, batch, start=None, spread=0.15):
    """`q`, `v` and `tau` in float64, near `start` or else the neutral `q`, with the loops closed.

    The torques suit each joint's inertia, so that no light part's acceleration dwarfs the others.
    """
    step, v, a = torch.randn(3, batch, model.nv, dtype=torch.float64)
    start = model.neutral(dtype=step.dtype) if start is None else step.new_tensor(start)
    start = rbd.close_loops(model, start).q
    found = rbd.close_loops(model, rbd.integrate(model, start, spread * step))
    if not found.success.all():
        raise SystemExit(f"The loops do not close: an error of {found.error.max():.1e} is left.")
    tau = torch.einsum("bij,bj->bi", rbd.crba(model, found.q), 30 * a)
    return found.q, rbd.project_velocity(model, found.q, v), tau


def with_coupling_forces(model, q, tau, forces):
    """`tau`, with the forces of the constraints that the peer lacks."""
    jacobian = rbd.loop_jacobian(model, q)
    for rows in model.loop_rows.values():
        if rows.stop - rows.start == 1:
            tau = tau + jacobian[:, rows.start] * forces[:, rows]
    return tau


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("robot", type=Path, help="a URDF or an MJCF")
    parser.add_argument(
        "--loop", nargs=3, action="append", default=[], metavar=("FIRST", "SECOND", "KIND")
    )
    parser.add_argument("--start", nargs="+", type=float, help="a q away from singularities")
    parser.add_argument("--floating-base", action="store_true", default=None)
    parser.add_argument("--mu", type=float, default=1e-8, help="Pinocchio's proximal weight")
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    model = rbd.load(
        options.robot, floating_base=options.floating_base, convention="pinocchio", mimic=False
    )
    for loop in options.loop:
        model = model.with_loop(*loop)
    if not model.loop_names:
        parser.error("the robot has no loop; add some with --loop")
    q, v, tau = closed_states(model, options.batch, options.start)
    pushed = with_coupling_forces(model, q, tau, rbd.loop_dynamics(model, q, v, tau)[1])
    rows = list(zip(q.numpy(), v.numpy(), pushed.numpy(), strict=True))
    theirs = partial(Peer(model, mu=options.mu).accelerations, rows, np.empty(v.shape))
    expected, peer_seconds = theirs(), median_seconds(theirs)

    count = rbd.loop_error(model, q).shape[-1]
    print(f"{model.name}: nv {model.nv}, {count} rows, batch {len(q)}, {options.threads} threads")
    print("| dtype | torchrbd (ms) | Pinocchio's loop (ms) | speed-up | largest difference |")
    print("|---|---|---|---|---|")
    for dtype in (torch.float32, torch.float64):
        ours = partial(rbd.loop_dynamics, model, *(x.to(dtype) for x in (q, v, tau)))
        # Relative to each sample's largest acceleration.
        error = (np.abs(ours()[0].numpy() - expected).max(1) / np.abs(expected).max(1)).max()
        seconds = median_seconds(ours)
        print(
            f"| {str(dtype).removeprefix('torch.')} | {1e3 * seconds:.2f} "
            f"| {1e3 * peer_seconds:.1f} | {peer_seconds / seconds:.1f} | {error:.0e} |"
        )


if __name__ == "__main__":
    with rbd.backend("fused"):
        main()
