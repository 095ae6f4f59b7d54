"""Record a release: its public interface, and files of the kinds that users store.

Run it with that release on the path: python tests/released/write.py tests/released/NAME
"""

import enum
import importlib
import inspect
import json
import pickle
import sys
from pathlib import Path

import torch
import typer.main

import torchrbd as rbd
from torchrbd import robots, sim, sysid
from torchrbd.cli import app
from torchrbd.compat import bard, pinocchio

PACKAGES = "sim sysid robots compat.bard compat.pinocchio integrations.isaaclab".split()  # noqa: SIM905


def parameters_of(function):
    """`[name, kind, default]` of each parameter. A default of None means that there is none."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        [x.name, x.kind.name, None if x.default is x.empty else _text(x.default)]
        for x in parameters
    ]


def _text(default):
    if isinstance(default, enum.Flag):  # Python 3.10 has no name for several flags together
        return "|".join(flag.name for flag in type(default) if flag in default)
    is_plain = isinstance(default, bool | int | float | str | tuple | None)
    return getattr(default, "name", None) or (repr(default) if is_plain else type(default).__name__)


def interface():
    """Every public name, with its parameters if it has any, and every flag of the commands."""
    found = {}
    for module in (rbd, *(importlib.import_module(f"torchrbd.{name}") for name in PACKAGES)):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = parameters_of(value) if inspect.isfunction(value) else None
            for kind in value.__mro__[::-1] if inspect.isclass(value) else ():
                for member in vars(kind) if kind.__module__.startswith("torchrbd") else ():
                    part = inspect.getattr_static(value, member)
                    part = getattr(part, "__func__", part)
                    if member == "__init__" or not member.startswith("_"):
                        is_ours = getattr(part, "__module__", "").startswith("torchrbd")
                        found[f"{path}.{member}"] = parameters_of(part) if is_ours else None
    for name, command in typer.main.get_command(app).commands.items():
        for option in command.params:
            found |= {
                f"torchrbd {name} {flag}": None for flag in option.opts + option.secondary_opts
            }
    return found


def stored_objects():
    arm, dog = rbd.load("arm7"), rbd.load("spined_quadruped", convention="mujoco")
    q, v = arm.sample(3, dtype=torch.float64), torch.randn(3, 7, dtype=torch.float64)
    heavy = arm.with_frame("tip", "tool", [0, 0, 0.1]).replace(mass=arm.mass * torch.rand(3, 1))
    peer = pinocchio.buildModelFromUrdf(str(robots.path("arm7")))
    pinocchio.rnea(peer, data := peer.createData(), *[v[0].numpy()] * 3)
    return {
        "q": q,
        "v": v,
        "heavy": heavy,
        "tau": rbd.rnea(heavy, q, v, v),
        "state": rbd.State(heavy, q, v),
        "fused": rbd.fuse(rbd.rnea),
        "dog": dog,
        "ground": (ground := sim.Ground({"FL_foot": 0.5}, friction=torch.tensor(0.4))),
        "stepped": sim.step(dog, dog.neutral(), *torch.ones(2, dog.nv), 0.01, ground),
        "solved": rbd.solve_ik(arm, {"tool": rbd.forward_kinematics(arm, q, "tool")}),
        "pinocchio": (peer, data),
        "bard": bard.build_model_from_urdf(str(robots.path("arm7")), dtype=torch.float64),
    }


def main(folder):
    torch.manual_seed(0)
    (folder := Path(folder)).mkdir()
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in interface().items())
    (folder / "interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    arm = rbd.load("arm7")
    q, (v, a) = arm.sample(60, dtype=torch.float64), torch.randn(2, 60, 7, dtype=torch.float64)
    tau = (
        rbd.rnea(arm.replace(armature=arm.armature + 0.2), q, v, a)
        + rbd.passive_torque(arm, q, -v)
        + 0.5
    )
    fit = sysid.identify(
        arm, q, v, a, tau + 1e-3 * torch.randn_like(tau), fit=["armature", "offset"]
    )
    sysid.write_urdf(fit.model, robots.path("arm7"), folder / "fitted.urdf")
    objects = stored_objects() | {"fit": fit}
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))
    torch.save(objects, folder / "objects.pt")


if __name__ == "__main__":
    main(sys.argv[1])
