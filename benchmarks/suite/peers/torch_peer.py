"""What the PyTorch libraries have in common."""

import torch

from suite.peers.base import Peer


class TorchPeer(Peer):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        self.device = torch.device(settings.device)
        torch.set_num_threads(settings.threads)

    def place(self, array):
        return torch.tensor(array, device=self.device)

    def forward(self, cell, inputs):
        return self.awaited(super().forward(cell, inputs))

    def backward(self, cell, inputs, weights):
        function, inputs = self.function(cell), [x.detach().requires_grad_() for x in inputs]

        def gradients():
            result = function(*inputs)
            results = result if cell.algorithm == "combined" else [result]
            shaped = [w.view_as(y) for w, y in zip(weights, results, strict=True)]
            return torch.autograd.grad(results, inputs, shaped, materialize_grads=True)

        return self.awaited(gradients)

    def awaited(self, call):
        if self.device.type == "cpu":
            return call

        def synchronised():
            result = call()
            torch.cuda.synchronize()
            return result

        return synchronised

    def to_numpy(self, value):
        return value.detach().cpu().numpy()

    def peak_bytes(self, work):
        if self.device.type == "cpu":
            return super().peak_bytes(work)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before


class Compiling:
    """Puts a peer's functions under `torch.compile`, each cell with static shapes of its own."""

    _cell = None

    def function(self, cell):
        if cell != self._cell:
            torch.compiler.reset()  # past its limit of recompilations, it would run eagerly
            self._cell = cell
            self._compiled = torch.compile(super().function(cell), dynamic=False, fullgraph=True)
        return self._compiled
