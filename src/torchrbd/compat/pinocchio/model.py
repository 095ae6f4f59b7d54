"""Pinocchio's model. Pickles name this class, so it must stay here."""

from torchrbd.compat.pinocchio.data import Data
from torchrbd.compat.pinocchio.model_fields import ModelFields


class Model(ModelFields):
    """A robot from a file, or built by hand with `addJoint`, `appendBodyToJoint` and `addFrame`.

    `inertias`, `jointPlacements`, `frames`, `gravity`, `armature` and the limits may be edited or
    assigned, also as tensors, which then receive gradients. `armature` is kept by reference, and
    the others as copies. As in Pinocchio, no algorithm reads `damping`, `friction` or the rotors'
    values, and you may set attributes of your own.
    """

    def createData(self) -> Data:
        """An empty `Data` for this model, as it is now."""
        return Data(self)
