"""frax under `jax.jit` and `jax.vmap`. Its forward dynamics factorises the mass matrix."""

from functools import cache

import frax
import jax
import numpy as np

from suite.conventions import Convention
from suite.peers.base import Peer, Unsupported


class Frax(Peer):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        try:
            self._device = jax.devices(settings.device)[0]
        except RuntimeError:
            raise Unsupported(f"this JAX has no {settings.device} backend") from None
        self._model, self._jitted = cache(self._load), cache(self._jit)

    def _load(self, dtype):
        """One for each dtype, since JAX remembers the precision in which it first saw an array."""
        base = "quaternion" if self.robot.floating else None
        return frax.Robot(self.robot.path, floating_base=base)

    def convention(self, algorithm):
        model = self._model(self.settings.dtypes[0])
        return Convention(
            list(model.joint_names[model.nv_floating :]), wxyz=True, world_linear=True
        )

    def place(self, array):
        # With 64 bits enabled, frax's constants would make float32 work float64.
        jax.config.update("jax_enable_x64", array.dtype == np.float64)
        return jax.device_put(array, self._device)

    def forward(self, cell, inputs):
        function = self._jitted(cell.algorithm, cell.dtype, False)
        return lambda: jax.block_until_ready(function(*inputs))

    def backward(self, cell, inputs, weights):
        function = self._jitted(cell.algorithm, cell.dtype, True)
        weights = tuple(weights) if cell.algorithm == "combined" else weights[0]
        return lambda: jax.block_until_ready(function(inputs, weights))

    def peak_bytes(self, work):
        # JAX cannot reset its peak on a GPU.
        return super().peak_bytes(work) if self.settings.device == "cpu" else None

    def _jit(self, algorithm, dtype, backward):
        batched = jax.vmap(self._one_sample(algorithm, dtype))
        if backward:
            return jax.jit(lambda inputs, weights: jax.vjp(batched, *inputs)[1](weights))
        return jax.jit(batched)

    def _one_sample(self, algorithm, dtype):
        model, offset = self._model(dtype), self.robot.offset.astype(dtype)
        gravity = np.array([0, 0, 9.81, 0, 0, 0], dtype)  # as an upward acceleration of the base
        last = model.joint_name_to_index[self.robot.chain[-1]]
        chain = np.flatnonzero(model.ancestor_mask[last])

        # The two helpers behind the end effectors of frax's arms, quadrupeds and humanoids.
        def pose(q):
            return model._frame_transform(model.joint_to_world_transforms(q), offset, last)

        def jacobian(q):
            return model._frame_jacobian(model.joint_to_world_transforms(q), offset, chain)

        def rnea(q, v, a):
            return model.rnea(q, v, a, gravity, None)

        return {
            "fk": pose,
            "jacobian": jacobian,
            "rnea": rnea,
            "crba": model.crba,
            "aba": lambda q, v, tau: model.forward_dynamics(q, v, tau, None),
            "combined": lambda q, v, a: (pose(q), jacobian(q), rnea(q, v, a)),
        }[algorithm]
