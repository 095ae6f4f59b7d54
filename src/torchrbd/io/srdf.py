"""Which links an SRDF lets collide."""

from collections.abc import Collection
from typing import NamedTuple

from torchrbd.errors import ArgumentTypeError, RobotFileError, quoted, suggest
from torchrbd.io import markup
from torchrbd.io.source import RobotSource, fetch

_RULES = {
    "disable_collisions": ("link1", "link2"),
    "enable_collisions": ("link1", "link2"),
    "disable_default_collisions": ("link",),
}


class CollisionRules(NamedTuple):
    """The sets of one or two links that an SRDF names, by the element that names them."""

    disable_collisions: set[frozenset[str]]
    enable_collisions: set[frozenset[str]]
    disable_default_collisions: set[frozenset[str]]

    def allow(self, first: str, second: str) -> bool:
        """As in MoveIt, a pair's rule wins over a link's, and disabling wins over enabling."""
        pair = frozenset((first, second))
        if pair in self.disable_collisions:
            return False
        by_default = all(frozenset([x]) not in self.disable_default_collisions for x in pair)
        return by_default or pair in self.enable_collisions


def read_srdf(source: RobotSource, links: Collection[str], notes: list[str]) -> CollisionRules:
    """The rules in a path or a text, for a robot with `links`. Doubts are added to `notes`."""
    try:
        document = fetch(source)
    except ArgumentTypeError:
        raise ArgumentTypeError(f"srdf must be a path or XML text, not {source!r}.") from None
    except RobotFileError as error:
        if isinstance(error.__context__, FileNotFoundError):  # its hints are about robots
            raise RobotFileError(f"{error.__context__.filename}: no such SRDF file.") from None
        raise
    robot = markup.parse(document.text, document.label)
    if robot.tag != "robot" or robot.all("link"):
        raise RobotFileError(
            f"{document.label}: expected an SRDF, which is a <robot> with <disable_collisions> "
            "and no <link>."
        )
    if macro := next((x for x in robot.walk() if x.tag.startswith("xacro:")), None):
        raise macro.error("this SRDF is written in xacro. Expand it first.")
    tags = dict.fromkeys(x.tag for x in robot.children)
    if strange := [tag for tag in tags if "able_" in tag.lower() and tag not in _RULES]:
        notes.append(f"In {document.label}, {quoted(strange)} is ignored. {suggest('', _RULES)}")
    rules = [
        {frozenset(map(element.attribute, names)) for element in robot.all(tag)}
        for tag, names in _RULES.items()
    ]
    named = {name for rule in rules for names in rule for name in names}
    if unknown := sorted(named.difference(links)):
        message = f"{document.label} names the links {quoted(unknown)}, which the model lacks."
        # One SRDF often serves a robot with and without its hands or sensors.
        if len(named) - len(unknown) < 2:
            raise RobotFileError(f"{message} Is it another robot's? {suggest(unknown[0], links)}")
        notes.append(f"{message} Their rules are ignored.")
    return CollisionRules(*rules)
