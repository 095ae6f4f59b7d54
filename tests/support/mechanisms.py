"""Small robots with loops, tendons, springs and actuators."""

import numpy as np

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
