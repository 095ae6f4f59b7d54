"""What the suite asks of a peer. Only the calls that `forward` and `backward` return are timed."""

from functools import partial

import numpy as np

from suite.cells import INPUTS
from suite.conventions import Convention
from suite.memory import peak_host_bytes


class Unsupported(Exception):
    """The library cannot do this work. The text says why."""


class Peer:
    def __init__(self, robot, settings):
        self.robot, self.settings = robot, settings

    def convention(self, algorithm):
        return Convention(self.robot.joints)

    def inputs(self, algorithm, samples):
        """The library's arguments, as NumPy arrays with the batch first."""
        state = self.convention(algorithm).state(self.robot, samples)
        return [state[name] for name in INPUTS[algorithm]]

    def answer(self, algorithm, part, samples):
        """Pinocchio's answer to one part of an algorithm, as this library would write it."""
        return self.convention(algorithm).answer(self.robot, samples, part)

    def place(self, array):
        """An input in the type and on the device that the library takes."""
        return array

    def function(self, cell):
        """From the inputs to the result, or to a tuple of them for the combined call."""
        raise NotImplementedError

    def forward(self, cell, inputs):
        """A call without arguments that returns when the work is done."""
        return partial(self.function(cell), *inputs)

    def backward(self, cell, inputs, weights):
        """The same for the gradients, by each input, of the results' sum with these weights."""
        raise NotImplementedError

    def arrays(self, cell, result):
        """What a forward call returned, as one NumPy array for each part."""
        arrays = [self.to_numpy(y) for y in (result if cell.algorithm == "combined" else [result])]
        if any(array.dtype != cell.dtype for array in arrays):
            raise Unsupported(f"its result is not {cell.dtype}")
        return arrays

    def to_numpy(self, value):
        return np.asarray(value)

    def peak_bytes(self, work):
        return peak_host_bytes(work)
