"""frax under `jax.jit` and `jax.vmap`. Its forward dynamics factorises the mass matrix."""

from functools import cache

import frax
import jax
import numpy as np

from suite.conventions import Convention
from suite.peers.base import Peer, Unsupported

_GRAVITY = np.array([0, 0, 9.81, 0, 0, 0])  # as an upward acceleration of the base


class Frax(Peer):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        try:
            self._device = jax.devices(settings.device)[0]
        except RuntimeError:
            raise Unsupported(f"this JAX has no {settings.device} backend") from None
        self._model = frax.Robot(robot.path, floating_base="quaternion" if robot.floating else None)
        self._jitted = cache(self._jit)

    def convention(self, algorithm):
        joints = self._model.joint_names[self._model.nv_floating :]
        return Convention(list(joints), wxyz=True, world_linear=True)

    def place(self, array):
        # With 64 bits enabled, frax's constants would make float32 work float64.
        jax.config.update("jax_enable_x64", array.dtype == np.float64)
        return jax.device_put(array, self._device)

    def forward(self, cell, inputs):
        function = self._jitted(cell.algorithm, False)
        return lambda: jax.block_until_ready(function(*inputs))

    def backward(self, cell, inputs, weights):
        function = self._jitted(cell.algorithm, True)
        weights = tuple(weights) if cell.algorithm == "combined" else weights[0]
        return lambda: jax.block_until_ready(function(inputs, weights))

    def peak_bytes(self, work):
        # JAX cannot reset its peak on a GPU.
        return super().peak_bytes(work) if self.settings.device == "cpu" else None

    def _jit(self, algorithm, backward):
        batched = jax.vmap(self._one_sample(algorithm))
        if backward:
            return jax.jit(lambda inputs, weights: jax.vjp(batched, *inputs)[1](weights))
        return jax.jit(batched)

    def _one_sample(self, algorithm):
        model, offset = self._model, self.robot.offset
        last = model.joint_name_to_index[self.robot.chain[-1]]
        chain = np.flatnonzero(model.ancestor_mask[last])

        # The two helpers behind the end effectors of frax's arms, quadrupeds and humanoids.
        def pose(q):
            return model._frame_transform(model.joint_to_world_transforms(q), offset, last)

        def jacobian(q):
            return model._frame_jacobian(model.joint_to_world_transforms(q), offset, chain)

        def rnea(q, v, a):
            return model.rnea(q, v, a, _GRAVITY, None)

        return {
            "fk": pose,
            "jacobian": jacobian,
            "rnea": rnea,
            "crba": model.crba,
            "aba": lambda q, v, tau: model.forward_dynamics(q, v, tau, None),
            "combined": lambda q, v, a: (pose(q), jacobian(q), rnea(q, v, a)),
        }[algorithm]
