"""Isaac Lab on Newton, from local files only. Import this before anything from `isaaclab`."""

import os
import tempfile
import xml.etree.ElementTree as ET
from pathlib import Path

# Isaac Lab reads this once, on import. A default asset is then a missing file, not a download.
os.environ["ISAACSIM_ASSET_ROOT"] = str(Path(tempfile.gettempdir(), "no-isaac-assets"))
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# USD builds its schema registry once, so the URDF importer must come before any stage exists.
import isaaclab
import isaacsim.asset.importer.urdf  # noqa: F401

# isort: split
import isaaclab.sim
from isaaclab.actuators import ImplicitActuatorCfg
from isaaclab.assets import ArticulationCfg, AssetBaseCfg
from isaaclab.scene import InteractiveSceneCfg
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg
from pxr import Usd, UsdGeom, UsdPhysics


def simulation(dt, device="cpu", **solver):
    physics = NewtonCfg(solver_cfg=MJWarpSolverCfg(**solver), use_cuda_graph=False)
    return isaaclab.sim.SimulationCfg(
        device=device, dt=dt, physics=physics, save_logs_to_file=False
    )


def robot(urdf, folder, *, colliding=(), fixed=False, merge=True, armature=0.0, **options):
    """A torque-driven robot, converted in `folder`. Only the `colliding` links keep any shapes."""
    tree = ET.parse(urdf)
    for link in tree.getroot().findall("link"):
        if link.get("name") not in colliding:
            for shape in link.findall("visual") + link.findall("collision"):
                link.remove(shape)
    stripped = Path(folder, Path(urdf).name).resolve()
    tree.write(stripped)
    spawn = isaaclab.sim.UrdfFileCfg(
        asset_path=str(stripped),
        usd_dir=str(stripped.parent / "usd"),
        fix_base=fixed,
        merge_fixed_joints=merge,
    )
    motors = ImplicitActuatorCfg(
        joint_names_expr=[".*"], stiffness=0.0, damping=0.0, armature=armature
    )
    return ArticulationCfg(
        prim_path="{ENV_REGEX_NS}/Robot", spawn=spawn, actuators={"all": motors}, **options
    )


def ground(folder):
    """A collision plane at z = 0. Isaac Lab's default one is a remote file."""
    path = str(Path(folder, "ground.usda").resolve())
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageUpAxis(stage, "Z")
    UsdGeom.SetStageMetersPerUnit(stage, 1.0)
    stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, "/Ground").GetPrim())
    plane = UsdGeom.Plane.Define(stage, "/Ground/Plane")
    plane.CreateAxisAttr("Z")
    UsdPhysics.CollisionAPI.Apply(plane.GetPrim())
    stage.GetRootLayer().Export(path)
    spawn = isaaclab.sim.GroundPlaneCfg(usd_path=path)
    return AssetBaseCfg(prim_path="/World/ground", collision_group=-1, spawn=spawn)


def scene(environments, **assets):
    config = InteractiveSceneCfg(num_envs=environments, env_spacing=2.0)
    for name, asset in assets.items():
        setattr(config, name, asset)
    return config
