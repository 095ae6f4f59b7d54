"""Small MJCF scenes, which together have every feature that `sim.load` matches exactly."""

FLOOR = '<geom name="floor" type="plane" size="0 0 1" euler="3 -4 10"/>'


def scene(bodies, rest="", option="", flags=""):
    return (
        f"<mujoco><option {option}><flag {flags}/></option>"
        f"<worldbody>{bodies}</worldbody>{rest}</mujoco>"
    )


def free(name, position, geoms, euler="0 0 0"):
    return f'<body name="{name}" pos="{position}" euler="{euler}"><freejoint/>{geoms}</body>'


def on_the_floor(cone, integrator="Euler"):
    """Each shape with its own `condim`. They cannot touch each other."""
    shapes = {
        "sphere": 'size="0.1" condim="6" friction="0.7 0.02 0.01" margin="0.01" gap="0.02"',
        "capsule": 'size="0.08 0.1" condim="4" friction="1.3 0.03" solref="-3000 -60"',
        "ellipsoid": 'size="0.1 0.15 0.08" condim="1" priority="1" solimp="0.8 0.99 0.01 0.3 3"',
        "cylinder": 'size="0.1 0.06" solref="0.001 0.7" solimp="0.7 0.9 0.02 0.6 1"',
        "box": 'size="0.1 0.12 0.08" friction="0.3" priority="2"',
    }
    geoms = "".join(
        f'<geom type="{k}" conaffinity="0" pos="0 0 0" {x}/>' for k, x in shapes.items()
    )
    first = free("all", "0 0 0.12", geoms, "10 20 0")
    second = free("box", "0.5 0 0.14", f'<geom type="box" conaffinity="0" {shapes["box"]}/>')
    option = f'cone="{cone}" impratio="3" integrator="{integrator}"'
    return scene(FLOOR + first + second, option=option)


def heap(cone):
    """Springs draw spheres and capsules together, and against a box and a cylinder."""

    def drawn(name, position, geom):
        joints = '<joint type="free" stiffness="40"/>'
        return f'<body name="{name}" pos="{position}">{joints}<geom name="{name}" {geom}/></body>'

    bodies = [
        '<geom name="block" type="box" size="0.3 0.2 0.1" pos="0 0 -0.16" contype="2" '
        'conaffinity="0"/>',
        '<geom type="cylinder" size="0.1 0.1" pos="-0.15 0 0.05" contype="2" conaffinity="0"/>',
        drawn("ball", "0 0 0", 'size="0.07" conaffinity="3" condim="4"'),
        drawn("marble", "0 0.11 0", 'size="0.05" conaffinity="3" condim="1"'),
        drawn("rod", "0.11 0 0", 'type="capsule" size="0.05 0.1" euler="80 0 0" condim="1"'),
        drawn("pin", "0.2 0 0.02", 'type="capsule" size="0.05 0.1" euler="20 0 0" margin="0.01"'),
    ]
    contact = """<contact><exclude body1="marble" body2="rod"/>
      <pair geom1="rod" geom2="ball" condim="6" friction="0.5 0.9 0.01 0.02 0.03" margin="0.005"
            solref="0.03 0.8" solreffriction="0.05 1"/></contact>"""
    return scene("".join(bodies), contact, f'cone="{cone}" gravity="0 0 -1"')


def mechanism(integrator):
    """Limits, friction loss, tendons, actuators and every kind of equality."""
    bodies = """
      <site name="hook" pos="0.1 0 0.3"/>
      <body name="crank"><joint name="crank" axis="0 1 0" range="-20 25" margin="0.1" damping="0.1"
          frictionloss="0.2" solreffriction="0.03 1" armature="0.01"/>
        <geom type="capsule" size="0.02" fromto="0 0 0 0.2 0 0"/>
        <body name="rod" pos="0.2 0 0">
          <joint name="ball" type="ball" range="0 15" frictionloss="0.02"/>
          <geom type="capsule" size="0.02" fromto="0 0 0 0 0.1 -0.2"/>
            <site name="tip" pos="0 0.1 -0.2"/>
          <body name="slider" pos="0 0 -0.1"><joint name="slide" type="slide" range="-0.01 0.01"
              margin="0.015" solimplimit="0.5 0.9 0.05"/><geom size="0.04"/></body></body></body>
      <body name="rocker" pos="0.4 0.1 -0.2">
        <joint name="rocker" axis="0 1 0" ref="10" stiffness="2"/>
        <joint name="yaw" axis="0 0 1"/>
          <geom type="capsule" size="0.02" fromto="0 0 0 -0.2 0 0"/></body>
      <body name="gear" pos="1 0 0"><joint name="gear" actuatorfrcrange="-0.1 0.2"/>
        <geom size="0.1"/></body>
    """ + free(
        "load", "0.3 0 0.1", '<geom type="box" size="0.05 0.03 0.08" pos="0.02 0 0"/>', "0 30 0"
    )
    rest = """
      <default><geom contype="0" conaffinity="0"/></default>
      <tendon><fixed name="sum" range="-0.1 0.2" frictionloss="0.1" damping="0.3">
          <joint joint="crank" coef="1"/><joint joint="slide" coef="-2"/>
            <joint joint="gear" coef="0.3"/></fixed>
        <spatial name="cable" range="0 0.53" margin="0.01" damping="2" actuatorfrclimited="true"
          actuatorfrcrange="-2 1"><site site="hook"/>
          <site site="tip"/></spatial>
      </tendon>
      <equality><connect body1="rod" body2="rocker" anchor="0 0.1 -0.2" solimp="0.8 0.95 0.01"/>
        <weld body1="load" body2="crank" anchor="0.1 0 0" torquescale="0.3" solref="0.05 1"/>
        <joint joint1="gear" joint2="rocker" polycoef="0 2 0.5 0.3 0.1"/>
        <tendon tendon1="sum" tendon2="cable" polycoef="0 0.5 1 0 0" solref="0.3 1"/>
        <joint joint1="yaw" active="false"/></equality>
      <actuator><position joint="crank" kp="20" kv="1" forcerange="-8 8" ctrlrange="-1 1"/>
        <damper joint="gear" kv="0.5" ctrlrange="0 1"/><velocity tendon="cable" kv="3"/>
        <motor joint="ball" gear="1 0 1"/></actuator>"""
    return scene(bodies, rest, f'integrator="{integrator}"')


SENSING = scene(
    FLOOR
    + '<site name="post" pos="1 0 1" euler="0 0 200"/><site name="zone" type="box" size="0.3 1 1"/>'
    + free(
        "trunk",
        "0 0 0.1",
        """<geom name="trunk" type="box" size="0.15 0.1 0.08" euler="0 0 20"/>
        <site name="imu" pos="0.02 0.03 0" euler="10 200 0"/>
        <site name="sole" type="cylinder" size="0.15 0.02" pos="0.1 0 -0.07"/>
        <body name="leg" pos="0.3 0 0" quat="-1 0 0.2 0">
          <joint name="hip" axis="0 1 0" damping="0.5"/>
          <geom name="leg" type="capsule" size="0.09" fromto="0 0 0 0.2 0 0" condim="6"/>
          <site name="skin" type="capsule" size="0.06 0.08" pos="0.1 0 -0.1" euler="0 90 0"/>
          <body name="foot" pos="0.3 0 0"><joint name="ankle" type="ball" damping="0.1"/>
            <geom name="foot" size="0.11" pos="0.02 0 0" gap="0.02"/>
              <site name="pad" size="0.13"/></body></body>""",
    )
    + free("ball", "0 0 0.22", '<geom name="ball" size="0.05"/>'),
    """<tendon><spatial name="cable"><site site="imu"/><site site="pad"/></spatial></tendon>
    <actuator><position name="servo" joint="hip" kp="10" gear="2" forcerange="-4 4"/></actuator>
    <sensor>
      <gyro site="imu"/><velocimeter site="imu"/><accelerometer site="imu" cutoff="30"/>
      <accelerometer site="post"/><accelerometer site="pad"/>
      <touch site="sole"/><touch site="skin"/><touch site="pad"/>
      <jointpos joint="hip"/><jointvel joint="hip"/><jointactuatorfrc joint="hip"/>
      <ballquat joint="ankle"/><ballangvel joint="ankle"/><tendonpos tendon="cable"/>
        <tendonvel tendon="cable"/>
      <actuatorpos actuator="servo"/><actuatorvel actuator="servo"/><actuatorfrc actuator="servo"/>
      <framepos objtype="body" objname="foot"/>
        <framepos objtype="geom" objname="leg" reftype="site" refname="imu"/>
      <framequat objtype="site" objname="pad"/>
        <framequat objtype="body" objname="leg" reftype="site" refname="post"/>
      <framexaxis objtype="xbody" objname="leg"/><frameyaxis objtype="geom" objname="trunk"/>
      <framezaxis objtype="site" objname="skin" reftype="body" refname="ball"/>
      <framelinvel objtype="body" objname="foot"/>
        <framelinvel objtype="site" objname="pad" reftype="site" refname="imu"/>
      <frameangvel objtype="xbody" objname="foot" reftype="geom" refname="trunk"/>
      <framelinacc objtype="body" objname="leg"/><frameangacc objtype="site" objname="pad"/>
      <contact geom1="foot" geom2="floor" data="found force torque dist pos normal tangent"/>
      <contact body1="trunk" num="3" reduce="mindist" data="found force dist normal"/>
      <contact subtree2="leg" num="2" reduce="maxforce" data="force torque"/>
      <contact subtree1="trunk" body2="world" reduce="netforce" data="found force torque pos"/>
      <contact geom1="foot" reduce="netforce" data="normal tangent"/>
      <contact site="zone" data="found"/>
    </sensor>""",
)

EXACT = {
    "pyramids": on_the_floor("pyramidal"),
    "ellipses": on_the_floor("elliptic", "implicitfast"),
    "heap of pyramids": heap("pyramidal"),
    "heap of ellipses": heap("elliptic"),
    "Euler": mechanism("Euler"),
    "implicitfast": mechanism("implicitfast"),
    "RK4": mechanism("RK4"),
    "sensing": SENSING,
}
