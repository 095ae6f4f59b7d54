from pathlib import Path

import pytest


@pytest.fixture
def cases():
    return Path(__file__).parents[1] / "cases"


@pytest.fixture
def arm(cases):
    """A three-joint arm as text. Its `elbow` starts on line 38."""
    return (cases / "same/utf16.clean.urdf").read_text()


@pytest.fixture
def edited(arm):
    """The arm with the first `old` replaced by `new`."""

    def edit(old, new):
        assert old in arm
        return arm.replace(old, new, 1)

    return edit


@pytest.fixture
def tree():
    """A URDF from (joint, type, parent, child, more XML) rows, whose root link is `root`."""

    def write(*rows):
        inertia = '<inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>'
        inertial = f'<inertial><mass value="1"/>{inertia}</inertial>'
        names = ["root", *sorted(row[3] for row in rows)]
        links = "".join(f'<link name="{name}">{inertial}</link>' for name in names)
        joints = "".join(
            f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
            f"{more}</joint>"
            for name, kind, parent, child, more in rows
        )
        return f'<robot name="tree">{links}{joints}</robot>'

    return write
