"""Small robots with loops, tendons, springs and actuators."""

import numpy as np

import torchrbd as rbd

from support.scenes import body, scene

FOUR_BAR = """
<mujoco model="four-bar">
  <default><joint axis="0 1 0"/><geom type="capsule" size="0.02"/></default>
  <worldbody>
    <body name="crank">
      <joint name="motor"/><geom fromto="0 0 0 0 0 0.1"/>
      <body name="coupler" pos="0 0 0.1">
        <joint name="elbow"/><geom fromto="0 0 0 0.3 0 0.15"/>
      </body>
    </body>
    <body name="rocker" pos="0.3 0 0">
      <joint name="pivot"/><geom fromto="0 0 0 0 0 0.25"/>
    </body>
  </worldbody>
  <equality><connect name="pin" body1="coupler" body2="rocker" anchor="0.3 0 0.15"/></equality>
</mujoco>
"""

# The rod is free to spin about its own axis, so the motor leaves the answer open.
CRANK_AND_ROD = """
<mujoco>
  <default><geom type="capsule" size="0.02"/></default>
  <worldbody>
    <body name="shin" pos="0 0 1">
      <freejoint name="base"/><geom fromto="0 0 0 0 0 -0.3"/>
      <body name="crank">
        <joint name="motor" axis="0 1 0"/><geom fromto="0 0 0 0.1 0 0"/>
        <body name="rod" pos="0.1 0 0">
          <joint name="ball" type="ball"/><geom fromto="0 0 0 0 0.05 -0.3"/>
        </body>
      </body>
      <body name="foot" pos="0 0 -0.3">
        <joint name="ankle" axis="0.3 1 0"/><geom fromto="0 0 0 0.15 0.05 0"/>
        <site name="toe" pos="0.2 0 0"/>
      </body>
    </body>
  </worldbody>
  <equality><connect name="end" body1="rod" body2="foot" anchor="0 0.05 -0.3"/></equality>
</mujoco>
"""


def tangle(more, joint="", link=""):
    """An arm with the joints a, b, c (a ball) and d, and a free body e with a limb f.

    The world has the site s0, and the bodies b1 to b5 have the sites s1 to s5.
    """
    rng = np.random.default_rng(2)
    arm = body(rng, ("hinge",), body(rng, ("slide", "ball"), body(rng, ("hinge",))))
    text = scene('<site pos="0.1 0.2 0.9"/>', arm, body(rng, ("free",), body(rng, ("hinge",))))
    text = text.replace("<freejoint/>", '<joint type="free"/>')
    for name in "abcdef":
        text = text.replace("<joint type", f'<joint name="{name}" {joint} type', 1)
    for k in range(6):
        text = text.replace("<site pos", f'<site name="s{k}" pos', 1)
        text = text.replace("<body pos", f'<body name="b{k + 1}" {link} pos', 1)
    return text.replace("</mujoco>", f"{more}</mujoco>")


TENDONS = """
<tendon>
  <fixed name="belt" stiffness="3" damping="0.4" springlength="0.1" range="-1 2">
    <joint joint="a" coef="0.5"/><joint joint="b" coef="-2"/><joint joint="f" coef="0.7"/>
  </fixed>
  <spatial name="rope" stiffness="20" damping="1.5" springlength="0.9 1.6">
    <site site="s0"/><site site="s1"/><site site="s3"/>
    <pulley divisor="2"/><site site="s3"/><site site="s5"/>
  </spatial>
  <spatial name="string"><site site="s1"/><site site="s3"/></spatial>
</tendon>
"""


ACTUATORS = """
<actuator>
  <motor name="plain" joint="a" gear="-3" ctrlrange="-0.5 0.8"/>
  <position name="servo" joint="a" kp="7" kv="0.6" gear="1.5" forcerange="-4 9"/>
  <velocity joint="b" kv="2" ctrlrange="-1 1"/>
  <damper joint="d" kv="3" ctrlrange="0 1"/>
  <general joint="f" gaintype="affine" gainprm="1 -2 0.3" biastype="affine" biasprm="0.4 -5 -0.6"/>
  <general joint="f" gainprm="2 5 5" biasprm="7 7 7"/>
  <position tendon="belt" kp="4" gear="0.5"/>
  <motor tendon="rope" gear="2" group="2"/>
  <velocity tendon="rope" kv="1.2" forcerange="-1 1"/>
  <position joint="c" kp="3" kv="0.2" gear="0.6 -0.3 0.9"/>
  <general jointinparent="c" gear="1 2 -1" biastype="affine" biasprm="0.1 -0.4 -0.2"/>
  <velocity joint="e" gear="1 2 3 -0.4 0.5 0.6"/>
  <velocity jointinparent="e" gear="0.3 -2 1 0.4 0.1 -0.6"/>
  <velocity site="s5" gear="0 0.2 1 0.1 0 -0.3"/>
</actuator>
"""

# One of each: a loop, a tendon, springs, gravity compensation and a servo.
SPRUNG_FOUR_BAR = (
    FOUR_BAR.replace('<body name="rocker"', '<body name="rocker" gravcomp="0.5"')
    .replace(
        '<joint name="pivot"/>', '<joint name="pivot" stiffness="2"/><site name="a" pos="0 0 .2"/>'
    )
    .replace('<joint name="motor"/>', '<joint name="motor"/><site name="b" pos="0 0 .05"/>')
    .replace(
        "</mujoco>",
        """<tendon><spatial name="band" stiffness="9" damping="0.1" springlength="0.1">
        <site site="a"/><site site="b"/></spatial></tendon>
        <actuator><position name="servo" joint="motor" kp="5"/><motor name="winch" tendon="band"/>
        </actuator></mujoco>""",
    )
)

# Each function, with one result, for that robot.
CALLS = {
    "loop_error": lambda m, q, v: rbd.loop_error(m, q),
    "loop_jacobian": lambda m, q, v: rbd.loop_jacobian(m, q),
    "close_loops": lambda m, q, v: rbd.close_loops(m, q, ["motor"]).q,
    "project_velocity": lambda m, q, v: rbd.project_velocity(m, q, v),
    "loop_dynamics": lambda m, q, v: rbd.loop_dynamics(m, q, v, v, kp=9.0, kd=6.0)[0],
    "project_acceleration": lambda m, q, v: rbd.project_acceleration(m, q, v, v),
    "loop_inverse_dynamics": lambda m, q, v: rbd.loop_inverse_dynamics(
        m, q, v, rbd.project_acceleration(m, q, v, v), "motor"
    ),
    "tendon_length": lambda m, q, v: rbd.tendon_length(m, q),
    "tendon_jacobian": lambda m, q, v: rbd.tendon_jacobian(m, q),
    "spring_torque": lambda m, q, v: rbd.spring_torque(m, q, v),
    "actuator_force": lambda m, q, v: rbd.actuator_force(m, q, v, v[..., :2]),
    "actuator_torque": lambda m, q, v: rbd.actuator_torque(m, q, v, v[..., :2]),
}


def delta():
    """Three arms, each with two rods on ball joints, that carry a plate. One rod is its parent."""

    def rod(arm, side, more=""):
        return (
            f'<body name="rod{arm}{side}" pos="0.2 {0.04 * side} 0"><joint type="ball"/>'
            f'<geom fromto="0 0 0 -0.25 0 -0.4"/>{more}</body>'
        )

    plate = (
        '<body name="plate" pos="-0.25 0 -0.4"><joint type="ball"/>'
        '<geom fromto="0 0 0 -0.1 -0.04 0"/></body>'
    )
    arms = "".join(
        f'<frame euler="0 0 {120 * k}"><body pos="0.1 0 0"><joint name="motor{k}" axis="0 1 0"/>'
        f'<geom fromto="0 0 0 0.2 0 0"/>{rod(k, 1, plate * (k == 0))}{rod(k, -1)}</body></frame>'
        for k in range(3)
    )
    ends = "".join(
        f'<connect body1="rod{k}{side}" body2="plate" anchor="-0.25 0 -0.4"/>'
        for k in range(3)
        for side in (1, -1)[k == 0 :]
    )
    return (
        '<mujoco><default><geom type="capsule" size="0.02"/></default>'
        f"<worldbody>{arms}</worldbody><equality>{ends}</equality></mujoco>"
    )
