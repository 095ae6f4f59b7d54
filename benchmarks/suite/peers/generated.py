"""Pinocchio generated as C through CasADi, in an OpenMP loop over the batch.

The `pin` wheel has no CasADi module. `CASADI_PYTHON` names a Python that has one, such as that of
conda-forge's `pinocchio-python`.
"""

import ctypes
import math
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from suite.peers.base import Unsupported
from suite.peers.pinocchio import Pinocchio

FLAGS = ("-O3", "-march=native", "-fopenmp", "-shared", "-fPIC")
CASADI_CALL = "generated(inputs, results, 0, 0, 0)"
SMALLEST_SHARED_BATCH = 64


def generate(urdf, algorithm, frame, floating):
    if not (python := os.environ.get("CASADI_PYTHON")):
        raise Unsupported("CASADI_PYTHON is not set")
    script = Path(__file__).with_name("casadi_source.py")
    command = [python, script, urdf, algorithm, frame, *["--floating-base"] * floating]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def batched(source, call, widths, shapes, threads):
    """A function of arrays `(batch, width)`. `call` reads `inputs[k]` and writes `results[k]`."""
    sizes = [*widths, *map(math.prod, shapes)]
    rows = [f"x{k} + {size} * i" for k, size in enumerate(sizes)]
    loop = f"""
        void batch(long n, {", ".join(f"double *x{k}" for k in range(len(sizes)))}) {{
          #pragma omp parallel for num_threads({threads}) if (n >= {SMALLEST_SHARED_BATCH})
          for (long i = 0; i < n; ++i) {{
            const double *inputs[] = {{{", ".join(rows[: len(widths)])}}};
            double *results[] = {{{", ".join(rows[len(widths) :])}}};
            {call};
          }}
        }}"""
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/batch.so"
        command = ["gcc", *FLAGS, "-x", "c", "-", "-lm", "-o", library]
        subprocess.run(command, input=source + loop, text=True, check=True)
        batch = ctypes.CDLL(library).batch
    batch.argtypes = [ctypes.c_long] + [ctypes.c_void_p] * len(sizes)

    def function(*inputs):
        results = [np.empty((len(inputs[0]), *shape)) for shape in shapes]
        batch(len(inputs[0]), *[x.ctypes.data for x in (*inputs, *results)])
        return results

    return function


class Generated(Pinocchio):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        self._compiled = cache(self._compile)

    def _compile(self, algorithm):
        robot, nq, nv = self.robot, self.model.nq, self.model.nv
        shapes = {"fk": [(4, 4)], "jacobian": [(6, nv)], "crba": [(nv, nv)]}
        widths = [nq] if algorithm in shapes else [nq, nv, nv]
        shapes["combined"] = [(4, 4), (6, nv), (nv,)]
        source = generate(robot.path, algorithm, robot.frame, robot.floating)
        results = shapes.get(algorithm, [(nv,)])
        return batched(source, CASADI_CALL, widths, results, self.settings.threads)

    def place(self, array):
        return np.ascontiguousarray(array)

    def function(self, cell):
        return self._compiled(cell.algorithm)

    def arrays(self, cell, result):
        return result
