"""What `Physics.sensors` returns."""

from typing import NoReturn

from torch import Tensor

from torchrbd import torch_internals
from torchrbd.errors import ArgumentError, suggest


class Readings(dict[str, Tensor]):
    """Sensors' readings, by name."""

    def __missing__(self, name: str) -> NoReturn:
        raise _UnknownSensor(
            f"No sensor that was read is named {name!r}. {suggest(str(name), self)}"
        )


class _UnknownSensor(ArgumentError, KeyError):
    __str__ = ArgumentError.__str__


torch_internals.register_pytree(
    Readings,
    lambda x: (dict(x), tuple(x)),
    lambda values, names: Readings(zip(names, values, strict=True)),
)
