"""Pinocchio's model. Pickles name this class, so it must stay here."""

from torchrbd.compat.pinocchio.data import Data
from torchrbd.compat.pinocchio.model_fields import ModelFields


class Model(ModelFields):
    __doc__ = ModelFields.__doc__

    def createData(self) -> Data:
        """An empty `Data` for this model, as it is now."""
        return Data(self)

    def check(self, data: Data) -> bool:
        """Whether `data` has this model's sizes."""
        return data._sizes == (self.nq, self.nv, self.njoints, self.nframes)
