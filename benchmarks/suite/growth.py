"""How the fused kernels' operation counts grow with the joints, on generated robots."""

import torchrbd as rbd
from torchrbd.cli.kernel import program_of
from torchrbd.cli.options import Algorithm

# Each shape's parent of link k.
SHAPES = {"chain": lambda k: k - 1, "binary tree": lambda k: k // 2}
_INERTIAL = (
    '<inertial><origin xyz="0.01 0.02 0.03"/><mass value="1.5"/>'
    '<inertia ixx="0.03" iyy="0.04" izz="0.05" ixy="0.001" ixz="0.002" iyz="0.003"/></inertial>'
)


def operation_counts(sizes):
    counts = []
    for shape, parent_of in SHAPES.items():
        for joints in sizes:
            model = rbd.load(_urdf(joints, parent_of))
            for algorithm in (Algorithm.rnea, Algorithm.aba):
                count = program_of(model, algorithm, "link0").graph().operations()
                counts.append(
                    {"shape": shape, "algorithm": algorithm.value, "joints": joints, "count": count}
                )
    return counts


def _urdf(joints, parent_of):
    """Revolute joints, each placed differently, so that no two share any work."""
    parts = [f'<link name="link{k}">{_INERTIAL}</link>' for k in range(joints + 1)]
    parts += [
        f'<joint name="joint{k}" type="continuous"><axis xyz="0 0 1"/>'
        f'<parent link="link{parent_of(k)}"/><child link="link{k}"/>'
        f'<origin xyz="0.1 0.2 {0.3 + k / 997}" rpy="{0.4 + k / 991} 0.5 0.6"/></joint>'
        for k in range(1, joints + 1)
    ]
    return f'<robot name="generated">{"".join(parts)}</robot>'
