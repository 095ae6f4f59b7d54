"""Where a stand-in and its original differ in what they cover."""

import difflib
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from torchrbd.api.toolkit import Model, constants_of, model_of
from torchrbd.errors import Error, quoted


class NotCoveredError(Error, AttributeError):
    """A name or a feature is not covered. As an `AttributeError` it leaves `hasattr` working."""


def not_covered(what: str, advice: str = "") -> NotCoveredError:
    return NotCoveredError(f"{what} is not covered by torchrbd.compat. {advice}".strip())


def missing_name(owner: str, name: str, covered: Iterable[str]) -> AttributeError:
    # Python probes for such names all the time, to copy, pickle and print.
    if name.startswith("__"):
        return AttributeError(name)
    public = [other for other in covered if not other.startswith("_")]
    # Most such names are spelt right and just not covered, so only a near miss is worth offering.
    close = [other for other in public if other.casefold() == name.casefold()]
    close = close or difflib.get_close_matches(name[:200], public, cutoff=0.8)
    return not_covered(f"{owner}.{name}", f"Similar names: {quoted(close)}." if close else "")


class _StandInType(type):
    if not TYPE_CHECKING:

        def __getattr__(cls, name):
            raise missing_name(cls.__name__, name, dir(cls))


class StandIn(metaclass=_StandInType):
    """A class that covers only some members of its original."""

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise missing_name(type(self).__name__, name, dir(self))


def without_armature(robot: Model) -> Model:
    """bard ignores the armature in a URDF's <torchrbd> element, so its stand-in must too."""
    description = constants_of(robot).description
    return model_of(description.with_joints(lambda joint: replace(joint, armature=0.0)))
