"""The error for whatever the original library has and its stand-in has not."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from torchrbd.errors import Error, suggest


class NotCoveredError(Error, AttributeError):
    """A name or a feature is not covered. As an `AttributeError` it leaves `hasattr` working."""


def not_covered(what: str, advice: str = "") -> NotCoveredError:
    return NotCoveredError(f"{what} is not covered by torchrbd.compat. {advice}".strip())


def missing_name(owner: str, name: str, covered: Iterable[str]) -> AttributeError:
    # Python probes for such names all the time, to copy, pickle and print.
    if name.startswith("__"):
        return AttributeError(name)
    public = (other for other in covered if not other.startswith("_"))
    return not_covered(f"{owner}.{name}", suggest(name, public))


class _StandInType(type):
    if not TYPE_CHECKING:

        def __getattr__(cls, name):
            raise missing_name(cls.__name__, name, dir(cls))


class StandIn(metaclass=_StandInType):
    """A class that covers only some members of its original."""

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise missing_name(type(self).__name__, name, dir(self))
