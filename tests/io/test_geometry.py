"""Geometry against Pinocchio's and MuJoCo's, and what happens when a file is at fault."""

import itertools
import sys
import types

import mujoco
import numpy as np
import pinocchio as pin
import pytest
import trimesh
from scipy.spatial import KDTree

import torchrbd as rbd
from torchrbd.io.geometry import meshes, read_geometry, read_mesh

from support.robots import EXAMPLE_ROBOTS

CORNERS = np.array([[0.1, 0, 0], [0.4, 0, 0], [0.1, 0.2, 0], [0.1, 0, 0.5]])
TETRAHEDRON = trimesh.Trimesh(CORNERS, [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])


def urdf(*shapes, role="collision", more=""):
    parts = "".join(f"<{role}><geometry>{shape}</geometry>{more}</{role}>" for shape in shapes)
    return f'<robot name="r"><link name="base">{parts}</link></robot>'


def write(path, content=None):
    """A file with `content`, or else the tetrahedron."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content or TETRAHEDRON.export(file_type=path.suffix[1:].lower())
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def assert_same_points(ours, theirs, tolerance=1e-6):
    for a, b in ((ours, theirs), (theirs, ours)):
        assert KDTree(a).query(b)[0].max() < tolerance


@pytest.mark.parametrize(
    ("file", "role"),
    [
        ("panda_description/urdf/panda_collision.urdf", "collision"),
        ("hyq_description/robots/hyq_no_sensors.urdf", "visual"),
        ("pr2_description/urdf/pr2.urdf", "collision"),
        ("icub_description/robots/icub_reduced.urdf", "collision"),
        ("talos_data/robots/talos_reduced.urdf", "collision"),
    ],
)
def test_a_urdf_matches_pinocchio(file, role):
    path = str(EXAMPLE_ROBOTS / file)
    model, kind = pin.buildModelFromUrdf(path), getattr(pin.GeometryType, role.upper())
    theirs = pin.buildGeomFromUrdf(model, path, kind, package_dirs=[str(EXAMPLE_ROBOTS.parents[1])])
    geometries, pairs, _ = read_geometry(path, role)
    assert pairs is None
    for ours, peer in zip(
        sorted(geometries, key=lambda x: x.link),
        sorted(theirs.geometryObjects, key=lambda x: model.frames[x.parentFrame].name),
        strict=True,
    ):
        frame = model.frames[peer.parentFrame]
        assert ours.link == frame.name
        assert np.allclose(
            ours.pose, frame.placement.actInv(peer.placement).homogeneous, atol=1e-12
        )
        peer.geometry.computeLocalAABB()
        box = peer.geometry.aabb_local
        assert np.allclose(ours.size, box.max_ - box.min_, rtol=0, atol=1e-6)
        if ours.kind == "mesh":
            assert_same_points(ours.mesh.vertices, peer.geometry.vertices())
            assert len(ours.mesh.faces) == peer.geometry.num_tris
        else:
            assert ours.kind == type(peer.geometry).__name__.lower()


@pytest.mark.parametrize(
    ("shape", "kind", "size", "volume"),
    [
        ('<sphere radius="1"/>', "sphere", [2, 2, 2], 4 / 3 * np.pi),
        ('<box size="1 2 3"/>', "box", [1, 2, 3], 6),
        ('<cylinder radius="1" length="3"/>', "cylinder", [2, 2, 3], 3 * np.pi),
        ('<capsule radius="1" length="3"/>', "capsule", [2, 2, 5], 13 / 3 * np.pi),
        ('<drake:capsule radius="1" length="0"/>', "capsule", [2, 2, 2], 4 / 3 * np.pi),
        ('<drake:ellipsoid a="1" b="2" c="3"/>', "ellipsoid", [2, 4, 6], 8 * np.pi),
    ],
)
def test_primitives(shape, kind, size, volume):
    (geometry,), *_ = read_geometry(urdf(shape), "collision")
    assert (geometry.kind, geometry.size.tolist(), geometry.mesh) == (kind, size, None)
    mesh = geometry.to_mesh()
    assert np.allclose(mesh.bounds, np.outer([-0.5, 0.5], size), rtol=0.01)
    assert mesh.volume == pytest.approx(volume, rel=0.02)


def test_a_cylinder_that_is_marked_for_pinocchio_is_a_capsule():
    text = urdf(*['<cylinder radius="1" length="3"/>'] * 2).replace(
        "<collision>",
        '<collision_checking><capsule name="a"/></collision_checking><collision name="a">',
        1,
    )
    found = [(x.kind, x.size[2]) for x in read_geometry(text, "collision").geometries]
    assert found == [("capsule", 5), ("cylinder", 3)]


def test_primitives_need_no_trimesh(monkeypatch):
    monkeypatch.setitem(sys.modules, "trimesh", None)
    geometries, *_ = read_geometry("spined_quadruped", "collision")
    assert {x.link for x in geometries} <= {*rbd.load("spined_quadruped").link_names}
    with pytest.raises(rbd.MissingExtraError, match="`collision` extra"):
        geometries[0].to_mesh()


def test_colours_may_be_named_anywhere():
    red = '<material name="red"><color rgba="1 0 0 0.5"/></material>'
    text = urdf('<sphere radius="1"/>', role="visual", more='<material name="red"/>')
    assert read_geometry(text, "visual").geometries[0].color is None
    named = text.replace("</robot>", f"{red}</robot>")
    assert read_geometry(named, "visual").geometries[0].color == (1, 0, 0, 0.5)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ('<box size="1 -1 1"/>', "is negative"),
        ("<box/>", "expected a value for size"),
        ('<sphere radius="nan"/>', "NaN"),
        ('<cylinder radius="1"/>', "expected a value for length"),
        ('<cone radius="1"/>', "expected one shape, but found 'cone'"),
        ('<mesh filename="a.stl" scale="1 0 1"/>', "flattens"),
        ('<mesh filename="http://localhost/a.stl"/>', "nothing is ever downloaded"),
        ('<mesh filename="package://arm/a.stl"/>', "'package://arm/a.stl' was not found.*searched"),
    ],
)
def test_a_fault_is_an_error_in_collision_and_one_warning_in_visuals(shape, message):
    with pytest.raises(rbd.RobotFileError, match=f"line 1.*link 'base'.*{message}"):
        read_geometry(urdf(shape), "collision")
    with pytest.warns(rbd.ModelWarning, match=message) as caught:
        left, *_ = read_geometry(
            urdf(shape, '<sphere radius="1"/>', shape, role="visual"), "visual"
        )
    assert (len(caught), [x.kind for x in left]) == (1, ["sphere"])


@pytest.mark.parametrize("suffix", ["stl", "STL", "obj", "dae", "ply", "glb", "off"])
def test_a_mirrored_mesh_in_each_format(tmp_path, suffix):
    write(tmp_path / f"a.{suffix}")
    path = write(tmp_path / "r.urdf", urdf(f'<mesh filename="a.{suffix}" scale="2 -1 3"/>'))
    (geometry,), *_ = read_geometry(path, "collision")
    assert_same_points(geometry.mesh.vertices, CORNERS * [2, -1, 3])
    assert geometry.mesh.is_watertight
    assert geometry.mesh.volume == pytest.approx(6 * TETRAHEDRON.volume)
    assert np.allclose(geometry.size, [0.6, 0.2, 1.5])


COLLADA = """<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit name="cm" meter="0.01"/><up_axis>Y_UP</up_axis></asset>
<library_effects><effect id="e"><profile_COMMON><technique sid="t"><lambert>
  <diffuse><color>1 0 0 1</color></diffuse></lambert></technique></profile_COMMON></effect>
</library_effects>
<library_materials><material id="red"><instance_effect url="#e"/></material></library_materials>
<library_geometries><geometry id="g"><mesh>
  <source id="p"><float_array id="f" count="9">0 0 0 1 0 0 0 2 3</float_array><technique_common>
    <accessor source="#f" count="3" stride="3"><param name="X" type="float"/>
    <param name="Y" type="float"/><param name="Z" type="float"/></accessor>
  </technique_common></source>
  <vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
  <triangles count="1" material="m"><input semantic="VERTEX" source="#v" offset="0"/>
  <p>0 1 2</p></triangles>
</mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="s">
  <node><translate>10 0 0</translate><node><scale>2 2 2</scale>
    <instance_geometry url="#g"><bind_material><technique_common>
      <instance_material symbol="m" target="#red"/></technique_common></bind_material>
    </instance_geometry></node></node>
  <node><instance_geometry url="#g"/></node>
</visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#s"/></scene></COLLADA>"""


@pytest.mark.parametrize("material", ["#red", "#undefined"])
def test_collada_has_units_and_nodes_but_no_up_axis(tmp_path, material):
    path = write(tmp_path / "a.dae", COLLADA.replace("#red", material))
    mesh, corners = read_mesh(path, colors=True), np.array([[0, 0, 0], [1, 0, 0], [0, 2, 3]])
    assert_same_points(mesh.vertices, np.vstack([corners, 2 * corners + [10, 0, 0]]) / 100)
    assert ([255, 0, 0, 255] in mesh.visual.face_colors.tolist()) == (material == "#red")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.stl", "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("a.stl", TETRAHEDRON.export(file_type="stl")[:-20], "no triangles|cannot be read"),
        ("a.stl", (TETRAHEDRON.export(file_type="stl_ascii") * 2)[:-99], "faces are missing"),
        ("a.ply", TETRAHEDRON.export(file_type="ply", encoding="ascii")[:-8], "faces are missing"),
        ("a.off", TETRAHEDRON.export(file_type="off")[:-8], "faces are missing"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf -1 -2 -4\n", "before its first"),
        ("a.obj", "v 0 0 0\nv 1 0 0\n", "no triangles"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 nan 0\nf 1 2 3\n", "not finite"),
        ("a.dae", COLLADA.replace('"#g"/>', '"#lost"/>'), "cannot be read as DAE.*#lost"),
        ("a.dae", COLLADA.replace('geometry url="#g"/>', 'controller url="#g"/>'), "skinned"),
        ("a.step", "ISO-10303-21;", "name ends in stl"),
    ],
)
def test_a_damaged_mesh_is_refused(tmp_path, name, content, message):
    with pytest.raises(rbd.RobotFileError, match=f"{name}: .*({message})"):
        read_mesh(write(tmp_path / name, content))


OBJ = "".join(f"v {x} {y} {z}\n" for x, y, z in [*CORNERS, [9, 9, 9]]) + "f 1 2 3\nf 1 2 4\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.obj", "\ufeff" + OBJ),
        ("a.obj", OBJ.replace("\nv", "\n  v", 1)),
        ("a.obj", OBJ.replace(" ", "\t").replace("\n", " # a note\r")),
        ("a.obj", OBJ.replace("v 9", "f -4 -3 -2\nf -4 -3 -1\nv 9").partition("f 1")[0]),
        ("a.stl", TETRAHEDRON.export(file_type="stl") + b"\r\n"),
        ("a.stl", b"solid a".ljust(80) + TETRAHEDRON.export(file_type="stl")[80:]),
    ],
)
def test_meshes_as_programs_and_editors_save_them(tmp_path, name, content):
    assert_same_points(read_mesh(write(tmp_path / name, content)).vertices, CORNERS)


@pytest.mark.parametrize("limit", ["MAX_MESH_BYTES", "MAX_TRIANGLES"])
def test_the_limits_on_a_mesh(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(meshes, limit, 3)
    with pytest.raises(rbd.RobotFileError, match="limit of"):
        read_mesh(write(tmp_path / "a.stl"))


def test_a_mesh_is_read_without_its_missing_or_remote_materials(tmp_path):
    text = "mtllib http://localhost/a.mtl\nusemtl a\n" + TETRAHEDRON.export(file_type="obj")
    assert_same_points(read_mesh(write(tmp_path / "a.obj", text), colors=True).vertices, CORNERS)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("package://arm/meshes/a.stl", "ws/arm/meshes/a.stl"),
        ("package:///arm/meshes/a.stl", "ws/arm/meshes/a.stl"),
        ("package://hand/meshes/a.stl", "ws/hand/meshes/a.stl"),
        ("package://renamed/meshes/a.stl", "ws/arm/meshes/a.stl"),
        ("package://meshes/a.stl", "ws/arm/urdf/meshes/a.stl"),
        ("model://hand/a.stl", "ws/hand/a.stl"),
        ("package://far/a.stl", "given/src/repository/far/a.stl"),
        ("package://ros/a.stl", "install/share/ros/a.stl"),
        ("../meshes/a.stl", "ws/arm/meshes/a.stl"),
        ("meshes/a.stl", "ws/arm/meshes/a.stl"),
        (r"..\meshes\A.STL", "ws/arm/meshes/a.stl"),
        ("file://meshes/a b.stl", "ws/arm/urdf/meshes/a b.stl"),
        ("file://{}/a%20b.stl", "a b.stl"),
        ("{}/a.stl", "a.stl"),
    ],
)
def test_where_meshes_are_found(tmp_path, monkeypatch, name, place):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "install"))
    write(tmp_path / place)
    (tmp_path / "given").mkdir(exist_ok=True)
    path = write(
        tmp_path / "ws/arm/urdf/r.urdf", urdf(f'<mesh filename="{name.format(tmp_path)}"/>')
    )
    (geometry,), *_ = read_geometry(path, "collision", package_dirs=tmp_path / "given")
    assert_same_points(geometry.mesh.vertices, CORNERS)


def test_a_package_that_pip_installed_is_found():
    name = "robots/panda_description/meshes/collision/link1.stl"
    text = urdf(f'<mesh filename="package://example-robot-data/{name}"/>')
    (geometry,), *_ = read_geometry(text, "collision")
    assert_same_points(geometry.mesh.vertices, read_mesh(EXAMPLE_ROBOTS.parent / name).vertices)


def test_a_missing_package_never_gets_another_ones_mesh(tmp_path):
    write(tmp_path / "arm/base.stl")
    shapes = [f'<mesh filename="package://{name}/base.stl"/>' for name in ("arm", "hand")]
    with pytest.raises(rbd.RobotFileError, match=f"hand/base.stl' was not found.*{tmp_path}"):
        read_geometry(write(tmp_path / "arm/r.urdf", urdf(*shapes)), "collision")
    write(tmp_path / "arm/package.xml", "<package><name>arm</name></package>")
    with pytest.raises(rbd.RobotFileError, match="hand/base.stl' was not found"):
        read_geometry(write(tmp_path / "arm/r.urdf", urdf(shapes[1])), "collision")


def test_xacro_from_a_module_of_robot_descriptions(tmp_path):
    write(tmp_path / "elsewhere/a.stl")
    text = urdf('<mesh filename="package://p/a.stl" scale="$(arg s) 1 1"/>')
    module = types.ModuleType("robot")
    module.XACRO_PATH = str(write(tmp_path / "a/b/r.xacro", text))
    module.XACRO_PACKAGE_PATHS = {"p": str(tmp_path / "elsewhere")}
    (geometry,), *_ = read_geometry(module, "collision", xacro_args={"s": 10})
    assert np.allclose(geometry.size, [3, 0.2, 0.5])


def test_bad_arguments(tmp_path):
    with pytest.raises(rbd.ArgumentError, match="Unknown role"):
        read_geometry("arm7", "visuals")
    with pytest.raises(rbd.ArgumentError, match="not a folder"):
        read_geometry("arm7", "visual", package_dirs=[tmp_path / "none"])


MJCF = """<mujoco><compiler meshdir="parts" discardvisual="true"/>
<asset><mesh name="hull" file="hull.stl" scale="1 -2 1"/><mesh name="skin" file="skin.obj"/>
  <material name="red" rgba="1 0 0 1"/>
  <hfield name="hills" nrow="2" ncol="2" size="1 1 1 1"/></asset>
<worldbody><geom type="box" size="1 1 1"/>
  <body name="ground"><inertial mass="1" pos="0 0 0" diaginertia="1 1 1"/>
    <geom type="plane" size="1 1 1"/><geom type="hfield" hfield="hills"/></body>
  <body name="trunk" pos="1 2 3" euler="10 20 30"><freejoint/>
    <inertial mass="1" pos="0 0 0" diaginertia="1 1 1"/>
    <geom type="mesh" mesh="hull" pos="0.1 0 0" euler="0 40 0" group="3"/>
    <geom type="mesh" mesh="skin" contype="0" conaffinity="0" material="red"/>
    <body pos="0 1 0"><joint/>
      <geom type="capsule" size="0.1" fromto="0 0 0 0.3 0.4 0"/>
      <geom type="cylinder" size="0.1 0.2" euler="5 6 7"/>
      <geom type="ellipsoid" size="0.1 0.2 0.3"/><geom type="box" size="0.3 0.2 0.1"/>
      <geom size="0.2" pos="0 0 1"/>
</body></body></worldbody></mujoco>"""


@pytest.fixture
def mjcf(tmp_path):
    write(tmp_path / "parts/hull.stl")
    write(tmp_path / "parts/skin.obj")
    return write(tmp_path / "robot.xml", MJCF)


@pytest.mark.parametrize("form", [str, mujoco.MjModel.from_xml_path, mujoco.MjSpec.from_file])
def test_an_mjcf_matches_mujoco(mjcf, form):
    source, engine = form(str(mjcf)), mujoco.MjModel.from_xml_path(str(mjcf))
    data, model = mujoco.MjData(engine), rbd.load(source)
    data.qpos[-1] = 0.7
    mujoco.mj_kinematics(engine, data)
    geometries, *_ = read_geometry(source, "collision")
    assert [x.link for x in geometries] == ["trunk"] + ["body#3"] * 5
    for geom, ours in enumerate(geometries, 3):
        pose = rbd.forward_kinematics(model, data.qpos, ours.link) @ ours.pose
        assert np.allclose(pose[:3, 3], data.geom_xpos[geom], rtol=0, atol=1e-12)
        assert np.allclose(pose[:3, :3].ravel(), data.geom_xmat[geom], rtol=0, atol=1e-12)
        assert np.allclose(ours.size, 2 * engine.geom_aabb[geom, 3:])
        assert ours.kind == mujoco.mjtGeom(engine.geom_type[geom]).name[7:].lower()
    as_written = trimesh.transformations.euler_matrix(0, np.radians(40), 0)[:3, :3]
    hull = geometries[0].to_mesh().apply_transform(geometries[0].pose)
    assert_same_points(hull.vertices, CORNERS * [1, -2, 1] @ as_written.T + [0.1, 0, 0])
    assert hull.volume == pytest.approx(2 * TETRAHEDRON.volume)


def test_an_mjcfs_visuals_are_those_that_mujoco_shows(mjcf):
    scenery, skin, *others = read_geometry(mjcf, "visual").geometries
    assert (scenery.link, skin.color, len(others)) == ("world", (1, 0, 0, 1), 5)
    assert_same_points(skin.to_mesh().apply_transform(skin.pose).vertices, CORNERS)


def test_no_stand_in_for_a_missing_mesh_becomes_geometry(mjcf):
    mjcf.write_text(MJCF.replace(' discardvisual="true"', ""))
    whole = read_geometry(mjcf, "collision")
    (mjcf.parent / "parts/skin.obj").unlink()
    mjcf.write_text(mjcf.read_text().replace("skin.obj", "lost.obj"))
    geometries, pairs, _ = read_geometry(mjcf, "collision")
    assert pairs == whole.pairs
    for ours, before in zip(geometries, whole.geometries, strict=True):
        assert np.array_equal(ours.pose, before.pose) and np.array_equal(ours.size, before.size)
    with pytest.warns(rbd.ModelWarning, match="'skin' are left out.*lost.obj.*parts"):
        assert {x.link for x in read_geometry(mjcf, "visual").geometries} == {"world", "body#3"}

    mjcf.write_text(MJCF.replace("hull.stl", "lost.stl"))
    assert rbd.load(mjcf).nv == 7
    with pytest.raises(rbd.RobotFileError, match="'hull'.*lost.stl.*parts"):
        read_geometry(mjcf, "collision")


@pytest.mark.parametrize("seed", range(30))
def test_the_pairs_are_those_that_mujoco_finds_when_everything_overlaps(seed):
    rng, spec = np.random.default_rng(seed), mujoco.MjSpec()
    bodies = [spec.worldbody]
    for k in range(8):
        body = bodies[rng.integers(len(bodies))].add_body(name=f"b{k}", pos=rng.random(3) / 50)
        if rng.random() < 0.7:
            body.add_joint()
        for g in range(2):
            contype, conaffinity = rng.integers(0, 4, 2).tolist()
            body.add_geom(name=f"g{k}{g}", size=[1, 0, 0], contype=contype, conaffinity=conaffinity)
        bodies.append(body)
    chosen = rng.permutation(list(itertools.permutations(range(8), 2)))
    for a, b in chosen[:4]:
        spec.add_exclude(bodyname1=f"b{a}", bodyname2=f"b{b}")
    for a, b in chosen[3:6]:
        if bodies[a + 1].joints or bodies[b + 1].joints:
            spec.add_pair(geomname1=f"g{a}0", geomname2=f"g{b}1")
    spec.option.disableflags = int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT) * (seed % 3 == 0)
    engine = spec.compile()
    data = mujoco.MjData(engine)
    mujoco.mj_kinematics(engine, data)
    mujoco.mj_collision(engine, data)
    touching = np.sort(engine.geom_bodyid[data.contact.geom]).tolist()
    expected = {(engine.body(a).name, engine.body(b).name) for a, b in touching}
    assert read_geometry(engine, "collision").pairs == expected


def test_a_geom_in_an_explicit_pair_can_collide():
    text = """<mujoco><default><geom size="1" contype="0" conaffinity="0"/></default><worldbody>
      <geom name="floor"/><body name="leg"><joint/><geom/><geom name="foot" size="2"/></body>
    </worldbody><contact><pair geom1="floor" geom2="foot"/></contact></mujoco>"""
    (foot,), pairs, _ = read_geometry(text, "collision")
    assert (foot.size[0], pairs) == (4, set())
