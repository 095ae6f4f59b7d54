"""Pinocchio's model. Pickles name this class, so it must stay here."""

from torchrbd.compat.pinocchio.data import Data
from torchrbd.compat.pinocchio.model_fields import ModelFields


class Model(ModelFields):
    """A robot from `buildModelFromUrdf` or `buildModelFromXML`.

    `gravity`, `armature` and the limits may be edited or assigned, also as tensors, which then
    receive gradients; `gravity` keeps a copy. As in Pinocchio, no algorithm reads `damping`,
    `friction` or the rotors' values. An edit of anything else raises.
    """

    def createData(self) -> Data:
        """An empty `Data` for this model, as it is now."""
        return Data(self)
