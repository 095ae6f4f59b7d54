"""The forces and the acceleration at one state, as `mj_forward` finds them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrbd.algorithms.actuators import Actuators
from torchrbd.algorithms.collision.queries import Obstacles
from torchrbd.algorithms.crba import crba
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import Wrenches, rnea
from torchrbd.algorithms.simulation.bodies import Bodies
from torchrbd.algorithms.simulation.contact_rows import Contacts
from torchrbd.algorithms.simulation.detection import Detection
from torchrbd.algorithms.simulation.joint_rows import JointRows
from torchrbd.algorithms.simulation.pair_table import PairTable
from torchrbd.algorithms.simulation.softness import coefficients
from torchrbd.algorithms.simulation.solver import Rows, Solver
from torchrbd.algorithms.simulation.weights import InverseWeights
from torchrbd.algorithms.springs import spring_torque
from torchrbd.lazy import lazy
from torchrbd.model.scene import Scene, Softness
from torchrbd.model.tensors import ModelTensors


class Given(NamedTuple):
    """All that stays the same while a robot moves. `model` is in MuJoCo's convention."""

    model: ModelTensors
    scene: Scene
    table: PairTable
    weights: InverseWeights
    terrain: Sequence[Obstacles]
    friction: Tensor | None
    control: Tensor
    wrenches: Wrenches | None

    def guess(self, last: Tensor) -> Tensor:
        """Where the solver should start, from the `last` step's acceleration.

        That step has moved each reference by `-b h J a`, so this start has the same residuals.
        """
        options, b = self.scene.options, self.table.columns["b"]
        b = b if len(b) else coefficients([Softness()], options)["b"]
        return max(1 - options.timestep * float(np.median(b)), 0) * last


class Forward:
    """Each part is computed when first asked for. The solver starts from `start (nv, B)`."""

    def __init__(self, given: Given, q: Tensor, v: Tensor, start: Tensor) -> None:
        self.given, self.v, self._start = given, v, start
        self.data = KinematicsCache(given.model, q)
        self.bodies = Bodies(self.data)

    @lazy
    def M(self) -> Tensor:
        return crba(self.data)

    @lazy
    def actuators(self) -> Actuators:
        return Actuators(self.data, self.v)

    @lazy
    def actuator_forces(self) -> Tensor:
        return self.actuators.forces(self.given.control)

    @lazy
    def detection(self) -> Detection:
        return Detection(self.bodies, self.given.scene, self.given.table, self.given.terrain)

    @lazy
    def contacts(self) -> list[Contacts]:
        given = self.given
        return [
            Contacts(self.bodies, given.table, given.scene.options, found, given.friction)
            for found in self.detection.found
        ]

    @lazy
    def contact_rows(self) -> list[Rows]:
        return [x.rows(self.v, self.given.weights) for x in self.contacts]

    @lazy
    def solver(self) -> Solver:
        data, v, given = self.data, self.v, self.given
        passive = spring_torque(data, v) - data.model.parameter("damping") * v
        tau = (
            self.actuators.torque(self.actuator_forces)
            + passive
            - rnea(data, v, None, given.wrenches)
        )
        rows = [*JointRows(self.bodies, v, given.scene, given.weights), *self.contact_rows]
        return Solver(data, self.M, tau, rows)

    @lazy
    def a(self) -> Tensor:
        """`(nv, B)`."""
        return self.solver.solve(self._start, self.given.scene.options.iterations)

    @lazy
    def contact_forces(self) -> list[Tensor]:
        """Those of the `contact_rows`."""
        return [self.solver.forces(rows, self.a) for rows in self.contact_rows]
