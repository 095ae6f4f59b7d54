"""What `fuse` needs to know about objects of higher layers that hold tensors."""

from torch import Tensor


class ScalarHolder:
    """An immutable object whose `_replaced` tensors are scalars, or one scalar per environment."""

    __slots__ = ()  # torch.compile in 2.7 cannot read an inherited slot
    _replaced: dict[str, Tensor]
