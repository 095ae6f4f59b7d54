"""xacro, and the modules of robot_descriptions."""

import sys
from pathlib import Path
from types import ModuleType

import pytest
import xacrodoc

import torchrbd as rbd
from torchrbd import robots

pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.ModelWarning")

HEAD = '<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">'
ARM = f"""<?xml version="1.0"?>{HEAD}
  <xacro:arg name="prefix" default=""/>
  <xacro:arg name="hand" default="false"/>
  <xacro:arg name="scale" default="1"/>
  <xacro:include filename="parts/segment.xacro"/>
  <xacro:include filename="$(find arm_description)/masses.xacro"/>
  <link name="base"><visual><geometry><mesh filename="package://gone/a.stl"/></geometry></visual>
  </link>
  <xacro:segment name="upper" parent="base"/>
  <xacro:if value="$(arg hand)"><xacro:segment name="hand" parent="upper"/></xacro:if>
</robot>"""
SEGMENT = """<xacro:macro name="segment" params="name parent">
  <link name="${name}"><inertial>
    <mass value="${mass * $(arg scale)}"/><inertia ixx="1" iyy="1" izz="1"/>
  </inertial></link>
  <joint name="$(arg prefix)${name}" type="continuous">
    <parent link="${parent}"/><child link="${name}"/>
  </joint>
</xacro:macro>"""


def package(folder, mass=2):
    """A ROS package, and the path of its robot."""
    (folder / "urdf/parts").mkdir(parents=True)
    (folder / "package.xml").write_text("<package><name>arm_description</name></package>")
    masses = f'<xacro:property name="mass" value="{mass}"/>'
    (folder / "masses.xacro").write_text(f"{HEAD}{masses}</robot>")
    (folder / "urdf/parts/segment.xacro").write_text(f"{HEAD}{SEGMENT}</robot>")
    (folder / "urdf/arm.urdf.xacro").write_text(ARM)
    return folder / "urdf/arm.urdf.xacro"


def module(**attributes):
    made = ModuleType("robot_descriptions.made_up_description")
    vars(made).update(attributes)
    return made


def test_arguments_includes_and_packages(tmp_path):
    path, arguments = package(tmp_path), {"prefix": "left_", "hand": True, "scale": 1.5}
    model = rbd.load(path, xacro_args=arguments)
    assert (model.joint_names, model.mass.tolist()) == (["left_upper", "left_hand"], [0, 3, 3])
    assert arguments == {"prefix": "left_", "hand": True, "scale": 1.5}
    assert rbd.load(path).joint_names == ["upper"]


def test_two_checkouts_of_a_package_are_kept_apart(tmp_path):
    for mass in (2, 5):
        assert rbd.load(package(tmp_path / str(mass), mass)).mass.tolist() == [0, mass]
    with pytest.raises(xacrodoc.packages.PackageNotFoundError):
        xacrodoc.packages.get_path("arm_description")


def test_folders_given_to_xacrodoc_are_searched(tmp_path, request):
    path = package(tmp_path / "src/arm")
    request.addfinalizer(xacrodoc.packages.reset)
    text = ARM.replace("parts/", f"{path.parent}/parts/")
    with pytest.raises(rbd.RobotFileError, match="arm_description.*look_in"):
        rbd.load(text, xacro_args={})
    xacrodoc.packages.look_in([str(tmp_path)])
    assert rbd.load(text, xacro_args={}).mass.tolist() == [0, 2]


def test_ros_package_path_is_read_at_each_load(tmp_path, monkeypatch):
    for mass in (2, 5):
        text = ARM.replace("parts/", f"{package(tmp_path / f'{mass}/arm', mass).parent}/parts/")
        monkeypatch.setenv("ROS_PACKAGE_PATH", str(tmp_path / str(mass)))
        assert rbd.load(text, xacro_args={}).mass.tolist() == [0, mass]
    monkeypatch.delenv("ROS_PACKAGE_PATH")
    with pytest.raises(rbd.RobotFileError, match="it: the package 'arm_description' was not found"):
        rbd.load(text, xacro_args={})


def test_nothing_is_expanded_unasked(tmp_path):
    path = package(tmp_path)
    renamed = path.rename(path.with_name("arm.xacro.urdf"))
    for source in (renamed, ARM):
        with pytest.raises(rbd.RobotFileError, match="runs code.*xacro_args"):
            rbd.load(source)
    assert rbd.load(renamed, xacro_args={}).nv == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    path = package(tmp_path).with_name("ARM.XACRO")
    path.write_bytes(f"\n<!-- é -- -->{ARM}".replace("\n", "\r\n").encode(encoding))
    assert rbd.load(path).nv == 1


def test_a_misspelt_argument_is_named(tmp_path):
    with pytest.warns(rbd.ModelWarning, match="'hnad'.*'hand', 'prefix', 'scale'"):
        rbd.load(package(tmp_path), xacro_args={"hnad": True})


def test_xacro_may_give_mjcf():
    text = '<mujoco><worldbody><body><geom size="1" mass="${2 * $(arg m)}"/></body></worldbody>'
    assert rbd.load(text + "</mujoco>", xacro_args={"m": 2}).mass.tolist() == [0, 4]


@pytest.mark.parametrize(
    ("inside", "words"),
    [
        ('<link name="${nowhere}"/>', "nowhere"),
        ('<link name="${1 / 0}"/>', "division by zero"),
        ('<link name="$(arg side)"/>', "side.*xacro_args"),
        ('<xacro:include filename="gone.xacro"/>', "gone.xacro"),
        ("<link", "line 1"),
        ('<link name="a"/><link name="b"/>', r"\(expanded\), line \d+.*root"),
    ],
)
def test_bad_files(inside, words, tmp_path):
    (tmp_path / "bad.xacro").write_text(f"{HEAD}{inside}</robot>")
    with pytest.raises(rbd.RobotFileError, match=f"bad.xacro.*{words}"):
        rbd.load(tmp_path / "bad.xacro")
    assert rbd.load(package(tmp_path)).nv == 1


@pytest.mark.parametrize("arguments", ["hand:=true", {"hand": None}, {1: "a"}])
def test_bad_arguments(arguments):
    with pytest.raises(rbd.ArgumentTypeError, match="xacro_args maps names"):
        rbd.load(ARM, xacro_args=arguments)


def test_without_xacrodoc(monkeypatch):
    monkeypatch.setitem(sys.modules, "xacrodoc", None)
    with pytest.raises(rbd.MissingExtraError, match=r"\.\[xacro\]"):
        rbd.load(ARM, xacro_args={})


def test_modules_of_robot_descriptions(cases):
    assert rbd.load(module(URDF_PATH=str(robots.path("arm7")))).nv == 7
    assert rbd.load(module(MJCF_PATH=str(cases / "mjcf/ball_joint.xml"))).nq == 6
    with pytest.raises(rbd.ArgumentError, match="made_up_description.*URDF_PATH"):
        rbd.load(module())


def test_a_module_brings_its_xacro_arguments_and_packages(tmp_path):
    other = package(tmp_path / "other", mass=7).parents[1]
    described = module(
        XACRO_PATH=str(package(tmp_path / "own")),
        XACRO_ARGS={"hand": "true", "prefix": "a_"},
        XACRO_PACKAGE_PATHS={"arm_description": str(other)},
    )
    model = rbd.load(described, xacro_args={"prefix": Path("b_")})
    assert (model.joint_names, model.mass.tolist()) == (["b_upper", "b_hand"], [0, 7, 7])
