"""Random MJCF scenes that use every kind of joint in every position."""

import re

import numpy as np

# MuJoCo allows no turn after a ball joint in the same body.
JOINT_SETS = [
    (),
    ("hinge",),
    ("slide",),
    ("ball",),
    ("hinge", "slide", "hinge"),
    ("slide", "slide", "hinge"),
    ("hinge", "ball"),
    ("ball", "slide"),
]


def _numbers(values):
    return " ".join(repr(float(value)) for value in values)


def _placement(rng):
    return f'pos="{_numbers(rng.uniform(-0.4, 0.4, 3))}" quat="{_numbers(rng.normal(size=4))}"'


def _joint(rng, kind):
    if kind == "free":
        return "<freejoint/>"
    anchor, axis = _numbers(rng.uniform(-0.2, 0.2, 3)), _numbers(rng.normal(size=3))
    rest = "" if kind == "ball" else f'axis="{axis}" ref="{rng.uniform(-1, 1)}"'
    armature = rng.uniform(0, 0.1) * rng.integers(2)
    return f'<joint type="{kind}" pos="{anchor}" armature="{armature}" {rest}/>'


def body(rng, kinds, *children):
    """An unnamed body with these joints and a site. Its centre of mass is off its origin."""
    x, y, z = rng.uniform(0.005, 0.05, 3)
    inertia = f'mass="{rng.uniform(0.5, 3)}" diaginertia="{_numbers([y + z, x + z, x + y])}"'
    return (
        f"<body {_placement(rng)}>{''.join(_joint(rng, kind) for kind in kinds)}"
        f"<inertial {_placement(rng)} {inertia}/><site {_placement(rng)}/>"
        f"{''.join(children)}</body>"
    )


def scene(*bodies, more=""):
    world = f"<worldbody>{''.join(bodies)}</worldbody>"
    return f'<mujoco><compiler angle="radian"/>{world}{more}</mujoco>'


def random_scene(seed):
    """Three trees, each free or not, and a site in the world."""
    rng = np.random.default_rng(seed)

    def tree(depth, kinds=None):
        children = [tree(depth - 1) for _ in range(rng.integers(1, 3) if depth else 0)]
        return body(rng, kinds or JOINT_SETS[rng.integers(len(JOINT_SETS))], *children)

    trees = [tree(rng.integers(3), ("free",) * (rng.random() < 0.5)) for _ in range(3)]
    return scene(f"<site {_placement(rng)}/>", *trees, more='<option gravity="1 -2 -7"/>')


def mixed_scene():
    """Small enough to compile: an arm with a ball joint, and then a free body with a limb."""
    rng = np.random.default_rng(0)
    arm = body(rng, ("hinge",), body(rng, ("ball", "slide")))
    return scene(arm, body(rng, ("free",), body(rng, ("hinge",))))


def random_mechanism(seed):
    """A random scene with springs, tendons and actuators, and ranges on some of their forces."""
    import mujoco

    rng, engine = (
        np.random.default_rng(seed),
        mujoco.MjModel.from_xml_string(text := random_scene(seed)),
    )
    joints, sites = iter(range(engine.njnt)), iter(range(engine.nsite))

    def numbers(count, low=-2.0):
        return " ".join(map(str, rng.uniform(low, 2, count)))

    def limit(name):
        return f'{name}="-{numbers(1, 0)} {numbers(1, 0)}"' * (rng.random() < 0.5)

    def joint(found):
        flag = rng.choice(["true", "false"])
        ranges = limit("actuatorfrcrange") * (found[1] in ("hinge", "slide"))
        return (
            f'<joint name="j{next(joints)}" type="{found[1]}" stiffness="{numbers(1, 0)}" '
            f'springref="{numbers(1)}" actuatorgravcomp="{flag}" {ranges}'
        )

    text = re.sub(r'<joint type="(\w+)"', joint, text.replace("freejoint", 'joint type="free"'))
    text = re.sub("<site ", lambda _: f'<site name="s{next(sites)}" ', text)
    text = re.sub("<body ", lambda _: f'<body gravcomp="{numbers(1, 0)}" ', text)
    paths = [
        ("spatial", (f'<site site="s{k}"/>' for k in rng.permutation(engine.nsite)[:4]))
        for _ in range(2)
    ]
    if len(one_axis := rng.permutation(np.flatnonzero(engine.jnt_type > 1))[:3]):
        paths.append(("fixed", (f'<joint joint="j{k}" coef="{numbers(1)}"/>' for k in one_axis)))
    tendons = "".join(
        f'<{tag} name="t{k}" stiffness="{numbers(1, 0)}" damping="{numbers(1, 0)}" '
        f'actuatorfrclimited="auto" {limit("actuatorfrcrange")}>'
        f"{''.join(path)}</{tag}>"
        for k, (tag, path) in enumerate(paths)
    )
    targets = {"joint": engine.njnt, "jointinparent": engine.njnt, "site": engine.nsite}
    actuators = "".join(
        f'<general {kind}="{kind[0]}{rng.integers(count)}" gear="{numbers(6)}" gaintype="affine" '
        f'biastype="affine" gainprm="{numbers(3)}" biasprm="{numbers(3)}" '
        f"{limit('ctrlrange')} {limit('forcerange')}/>"
        for kind, count in [*targets.items(), ("tendon", len(paths))] * 3
    )
    more = f"<tendon>{tendons}</tendon><actuator>{actuators}</actuator></mujoco>"
    return text.replace("</mujoco>", more)
