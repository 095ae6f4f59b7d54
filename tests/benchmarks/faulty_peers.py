"""Peers that go wrong in RNEA, each in its own way, and are Pinocchio's loop otherwise."""

import os
import time

import numpy as np
from suite.peers.base import Unsupported
from suite.peers.pinocchio import Loop


class _Faulty(Loop):
    def forward(self, cell, inputs):
        call = super().forward(cell, inputs)
        return (lambda: self.spoil(np.array(call()))) if cell.algorithm == "rnea" else call


class WrongLastRow(_Faulty):
    def spoil(self, tau):
        tau[-1] *= 1.001
        return tau


class NotANumber(_Faulty):
    def spoil(self, tau):
        tau[0, 0] = np.nan
        return tau


class Raising(_Faulty):
    def spoil(self, tau):
        raise ValueError("no luck")


class Refusing(_Faulty):
    def spoil(self, tau):
        raise Unsupported("no such robot")


class Crashing(_Faulty):
    def spoil(self, tau):
        os._exit(3)


class Hanging(_Faulty):
    def spoil(self, tau):
        time.sleep(600)
