"""The libraries that are timed, and what each can do. Only a peer's own process imports it."""

from typing import NamedTuple

from suite.cells import ALGORITHMS, DTYPES


class Entry(NamedTuple):
    label: str
    adapter: str  # "module:Class"
    module: str  # must be importable
    packages: tuple = ()  # whose versions are recorded
    algorithms: tuple = ALGORITHMS
    backward: tuple = ALGORITHMS
    dtypes: tuple = DTYPES
    ours: bool = False
    unbatched: bool = False
    cuda_only: bool = False
    compiler: str = ""  # "torch" or "jax", if it compiles for each shape
    patience: int = 1  # multiplies the timeout
    environment: tuple = ()


def _ours(label, adapter, backend, **rest):
    environment = (("TORCHRBD_BACKEND", backend),)
    return Entry(
        label,
        f"suite.peers.ours:{adapter}",
        "torchrbd",
        ("torchrbd",),
        ours=True,
        environment=environment,
        **rest,
    )


def _compiled(entry):
    return entry._replace(
        label=f"{entry.label}, compiled",
        adapter=f"{entry.adapter}Compiled",
        unbatched=False,
        compiler="torch",
        patience=5,
    )


_C_LIBRARY = {"backward": (), "dtypes": ("float64",)}
_TORCH = _ours("torchrbd torch", "Plain", "torch", unbatched=True)
_BARD = Entry("bard", "suite.peers.bard:Bard", "bard", ("bard",))
_KINEMATICS = Entry(
    "pytorch_kinematics",
    "suite.peers.pytorch_kinematics:Chain",
    "pytorch_kinematics",
    ("pytorch-kinematics",),
    algorithms=("fk", "jacobian"),
)

PEERS = {
    "fused": _ours("torchrbd fused", "Fused", "fused", unbatched=True),
    "pinocchio_generated": Entry(
        "Pinocchio generated",
        "suite.peers.generated:Generated",
        "pinocchio",
        patience=5,  # gcc builds each algorithm
        **_C_LIBRARY,
    ),
    "pinocchio_threaded": Entry(
        "Pinocchio threaded",
        "suite.peers.pinocchio:Threaded",
        "pinocchio",
        algorithms=("rnea", "aba"),
        **_C_LIBRARY,
    ),
    "pinocchio_loop": Entry(
        "Pinocchio loop", "suite.peers.pinocchio:Loop", "pinocchio", unbatched=True, **_C_LIBRARY
    ),
    "mujoco_threaded": Entry(
        "MuJoCo threaded",
        "suite.peers.mujoco:Threaded",
        "mujoco",
        ("mujoco",),
        algorithms=("fk", "jacobian", "crba", "aba"),
        **_C_LIBRARY,
    ),
    "mujoco_loop": Entry(
        "MuJoCo loop", "suite.peers.mujoco:Loop", "mujoco", ("mujoco",), **_C_LIBRARY
    ),
    "torch": _TORCH,
    "torch_compiled": _compiled(_TORCH),
    "bard": _BARD,
    "bard_compiled": _compiled(_BARD),
    # ADAM's RNEA takes no accelerations: it gives the bias forces only.
    "adam": Entry(
        "ADAM",
        "suite.peers.adam:Adam",
        "adam",
        ("adam-robotics",),
        algorithms=("fk", "jacobian", "crba", "aba"),
    ),
    "frax": Entry(
        "frax",
        "suite.peers.frax:Frax",
        "frax",
        ("frax", "jax"),
        compiler="jax",
        environment=(
            ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),  # the peers share one GPU
            ("MALLOC_ARENA_MAX", "1"),  # other threads' arenas keep freed memory, and hide the peak
        ),
    ),
    "pytorch_kinematics": _KINEMATICS,
    "pytorch_kinematics_compiled": _compiled(_KINEMATICS),
    "grid": Entry(
        "GRiD",
        "suite.peers.grid:Grid",
        "grid_rbd",
        ("grid-rbd",),
        algorithms=("fk", "rnea", "crba", "aba"),
        backward=("aba",),
        dtypes=("float32",),
        cuda_only=True,
        patience=30,  # nvcc builds each robot
    ),
    "curobo": Entry(
        "cuRobo",
        "suite.peers.curobo:Curobo",
        "curobo",
        ("nvidia-curobo",),
        algorithms=("fk", "jacobian", "rnea"),
        backward=("rnea",),
        dtypes=("float32",),
        cuda_only=True,
        patience=5,
    ),
}
