"""Small robots with collision shapes."""

BOX = '<box size="0.1 0.06 0.3"/>'


def ball(radius):
    return f'<sphere radius="{radius}"/>'


def collision_of(shape, xyz="0 0 0", rpy="0 0 0"):
    return f'<collision><origin xyz="{xyz}" rpy="{rpy}"/><geometry>{shape}</geometry></collision>'


def arm_of(*contents, step=0.3):
    """Links a, b, c and so on, each hinged `step` above the last, with these contents."""
    inertia = '<inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>'
    lines = ['<?xml version="1.0"?>', '<robot name="arm">']
    for k, (name, content) in enumerate(zip("abcdefgh", contents, strict=False)):
        inertial = f'    <inertial><mass value="1"/>{inertia}</inertial>'
        lines += [f'  <link name="{name}">', inertial, f"    {content}", "  </link>"]
        if k:
            lines.append(
                f'  <joint name="to_{name}" type="revolute"><parent link="{"abcdefgh"[k - 1]}"/>'
                f'<child link="{name}"/><origin xyz="0 0 {step}"/><axis xyz="0 1 0"/>'
                '<limit lower="-2" upper="2" effort="1" velocity="1"/></joint>'
            )
    return "\n".join([*lines, "</robot>", ""])
