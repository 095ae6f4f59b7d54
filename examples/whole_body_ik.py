"""Whole-body inverse kinematics: where can a humanoid reach without moving its feet?

Each point of a grid is one problem, and one call solves them all. The base floats. The feet keep
their poses, the pelvis stays above them, and the torso may lean but not twist or tilt sideways.
Nothing checks balance or collisions.

    python examples/whole_body_ik.py reach.png

The default robot is the Unitree G1 of `pip install example-robot-data`. For another, pass its URDF
and the names of its links.
"""

import argparse
import sysconfig
from pathlib import Path

import torch
from matplotlib.figure import Figure

import torchrbd as rbd

G1 = (
    Path(sysconfig.get_path("purelib"))
    / "cmeel.prefix/share/example-robot-data/robots/g1_description/urdf/g1_29dof_rev_1_0.urdf"
)


def standing(model, feet):
    """A start with slightly bent knees, and the feet's poses when the robot stands upright."""
    q = model.neutral()
    q[2] -= rbd.forward_kinematics(model, q, feet)[:, 2, 3].min()
    footprints = dict(zip(feet, rbd.forward_kinematics(model, q, feet), strict=True))
    # Straight legs are a singularity, from which a knee could bend either way.
    middle = (0.5 * (model.lower_limit + model.upper_limit)).nan_to_num(0).float()
    return q + 0.2 * middle, footprints


def reach(model, links, points, iterations):
    q0, footprints = standing(model, links.feet)
    pelvis, torso = rbd.forward_kinematics(model, q0, [links.pelvis, links.torso])
    torso[:3, :3] = torch.eye(3)
    targets = footprints | {links.hand: points, links.pelvis: pelvis[:3, 3], links.torso: torso}
    # The hand gives way first, so that a miss leaves the feet where they are.
    weights = dict.fromkeys(links.feet, 10) | {
        links.pelvis: [10, 10, 0],
        links.torso: [0, 0, 0, 1, 0, 1],
    }
    return rbd.solve_ik(model, targets, q0, weights=weights, iterations=iterations, restarts=0)


def limbs(model, q, tips, pelvis):
    """For each tip, the positions of the pelvis, of the joints that move it, and of itself."""
    moves = rbd.jacobian(model, model.neutral(), tips)[:, :, 6:].any(1)
    for tip, row in zip(tips, moves, strict=True):
        joints = [f"joint:{name}" for name, on in zip(model.joint_names, row, strict=True) if on]
        yield rbd.forward_kinematics(model, q, [pelvis, *joints, tip])[:, :3, 3]


def draw(model, links, points, result, path):
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    x, z, met = points[..., 0].numpy(), points[..., 2].numpy(), result.success.numpy()
    hand = rbd.forward_kinematics(model, result.q, links.hand)[..., :3, 3]
    centimetres = 100 * (hand - points).norm(dim=-1).numpy()
    image = left.pcolormesh(x, z, centimetres, cmap="Oranges", vmin=0)
    left.scatter(x[met], z[met], s=6, label="solved to 0.1 mm")
    figure.colorbar(image, label="distance from the hand to its target (cm)")
    left.set(title="Reach in a vertical plane", ylabel="z (m)")
    left.legend(loc="upper right")

    solved, reached = result.q[result.success], points[result.success]
    extremes = {"highest": reached[:, 2], "farthest": reached[:, 0], "lowest": -reached[:, 2]}
    for number, (name, score) in enumerate(extremes.items() if len(solved) else ()):
        best, style = score.argmax(), {"color": f"C{number}", "marker": "."}
        for limb in limbs(model, solved[best], [*links.feet, links.hand], links.pelvis):
            right.plot(limb[:, 0], limb[:, 2], **style)
        right.plot(*reached[best, ::2], "*", color=style["color"], markersize=14, label=name)
    right.set(title="Three of the solutions, from the side")
    right.legend(loc="upper right")
    for axes in (left, right):
        axes.set(xlabel="x (m)", aspect="equal")
    figure.savefig(path, dpi=120)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", type=Path, help="the image file to write")
    parser.add_argument("--urdf", type=Path, default=G1)
    parser.add_argument(
        "--feet", nargs=2, default=["left_ankle_roll_link", "right_ankle_roll_link"]
    )
    parser.add_argument("--hand", default="right_rubber_hand")
    parser.add_argument("--pelvis", default="pelvis")
    parser.add_argument("--torso", default="torso_link")
    parser.add_argument("--grid", type=int, default=40, help="targets along each side")
    parser.add_argument("--iterations", type=int, default=60)
    options = parser.parse_args(arguments)
    if options.urdf == G1 and not G1.exists():
        parser.error("pass a humanoid with --urdf, or pip install example-robot-data")

    model = rbd.load(options.urdf, floating_base=True)
    x, z = torch.linspace(0.1, 1.1, options.grid), torch.linspace(0.1, 1.7, options.grid)
    x, z = torch.meshgrid(x, z, indexing="ij")
    points = torch.stack([x, torch.full_like(x, -0.2), z], -1)
    result = reach(model, options, points, options.iterations)
    print(f"{int(result.success.sum())} of {result.success.numel()} targets are within reach.")
    draw(model, options, points, result, options.plot)
    return result


if __name__ == "__main__":
    main()
