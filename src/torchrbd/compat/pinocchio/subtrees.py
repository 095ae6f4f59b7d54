"""What each joint's subtree adds up to, from the poses and motions of all joints at once."""

import numpy as np

from torchrbd.compat.pinocchio.arrays import Values, lift, product, times, transposed
from torchrbd.compat.pinocchio.inertia import Inertia
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.state import State, accelerations, poses, velocities
from torchrbd.compat.pinocchio.vectors import Force, Motion


def _summed(s: State, values: Values) -> Values:
    """`(..., njoints, n)`. What is welded to the world belongs to no subtree."""
    below = s.layout.supports.T.copy()
    below[0, 0] = 0
    return product(below, values)


def _bodies(s: State) -> tuple[SE3, Inertia]:
    _, (placed, inertias) = lift(s.once(poses), s.numbers.inertias)
    return SE3._of(placed), Inertia._of(inertias)


def masses(s: State) -> Values:
    """`(..., njoints)`, in kg."""
    return _summed(s, lift(s.numbers.inertias, s.q)[1][0][..., :1])[..., 0]


def _mean(s: State, weighted: Values) -> Values:
    return _summed(s, weighted) / masses(s)[..., None]


def centres(s: State) -> Values:
    """`(..., njoints, 3)` in the world, as are the next two."""
    placed, bodies = _bodies(s)
    return _mean(s, bodies._array[..., :1] * placed.act(bodies.lever))


def centre_velocities(s: State) -> Values:
    placed, bodies = _bodies(s)
    return _mean(s, times(placed.rotation, (bodies * Motion._of(s.once(velocities))).linear))


def centre_accelerations(s: State) -> Values:
    placed, bodies = _bodies(s)
    net = bodies * Motion._of(s.once(accelerations)) + bodies.vxiv(Motion._of(s.once(velocities)))
    return _mean(s, times(placed.rotation, net.linear))


def centre_jacobian(s: State, columns: Values, root: int) -> Values:
    """`(..., 3, nv)` for one subtree, from the `columns` of `data.J`."""
    placed, bodies = _bodies(s)
    momenta = placed.act(bodies).matrix()[..., :3, :]
    joints = np.flatnonzero(s.layout.supports[1:, root]) + 1
    total = sum(
        product(momenta[..., j, :, :], s.layout.of_joint(columns, j)) for j in joints.tolist()
    )
    return total / masses(s)[..., root, None, None]


def centroidal_inertia(s: State) -> Inertia:
    placed, bodies = _bodies(s)
    whole = Inertia.FromDynamicParameters(
        placed.act(bodies).toDynamicParameters()[..., 1:, :].sum(-2)
    )
    return Inertia(whole.mass, np.zeros(3), whole.inertia)


def accelerations_with_gravity(s: State) -> Values:
    """`data.a_gf`, `(..., njoints, 6)` in the joints' frames."""
    gravity = _bodies(s)[0].actInv(Motion._of(s.numbers.gravity[..., None, :]))
    return (Motion._of(s.once(accelerations)) - gravity).vector


def joint_forces(s: State) -> Values:
    """`data.f`, `(..., njoints, 6)`: what each joint passes on to its subtree, in its frame."""
    placed, bodies = _bodies(s)
    net = bodies * Motion._of(s.once(accelerations_with_gravity)) + bodies.vxiv(
        Motion._of(s.once(velocities))
    )
    net = net if s._forces is None else net - Force._of(s._forces)
    return placed.actInv(Force._of(_summed(s, placed.act(net).vector))).vector


def in_joints(s: State, vectors: Values, are_points: bool) -> Values:
    """`(..., njoints, 3)`, from the world to each joint's own frame."""
    placed = _bodies(s)[0]
    return placed.actInv(vectors) if are_points else times(transposed(placed.rotation), vectors)
