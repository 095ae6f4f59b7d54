"""Made-up recordings, with torques from Pinocchio."""

import numpy as np
import torch

import torchrbd as rbd
from torchrbd.sysid.logs.reader import Format, logs_of, read_tables

from support.oracle import Oracle


def measured(source, model, q, v, a, **oracle_options):
    """Pinocchio's inverse dynamics, plus the model's damping and friction."""
    tau = torch.from_numpy(Oracle(source, model, **oracle_options).over("rnea", q, v, a))
    return tau + model.damping * v + model.friction * torch.tanh(v / rbd.FRICTION_SPEED)


def scattered_log(source, model, count=200, **oracle_options):
    q = model.sample(count, dtype=torch.float64)
    v, a = 2 * torch.randn(2, count, model.nv, dtype=torch.float64)
    return q, v, a, measured(source, model, q, v, a, **oracle_options)


def waves(time, joints):
    """A smooth motion `q, v, a` as NumPy arrays."""
    rates = np.array([[2.1, 5.3], [3.1, 6.7], [1.3, 4.3]])[:joints]
    phase = time[:, None, None] * rates + np.arange(2)
    parts = (np.sin(phase), rates * np.cos(phase), -(rates**2) * np.sin(phase))
    return [0.6 * part.sum(-1) for part in parts]


def smooth_log(source, time, kinds=("q", "tau")):
    """Columns by heading."""
    model = rbd.load(source)
    state = waves(time, model.nv)
    tau = measured(source, model, *map(torch.from_numpy, state)).numpy()
    signals = dict(zip(("q", "v", "a", "tau"), (*state, tau), strict=True))
    return {"time": time} | {
        f"{kind}_{name}": signals[kind][:, j]
        for kind in kinds
        for j, name in enumerate(model.joint_names)
    }


def read_log(path, model, notes, **options):
    form = Format(**options)
    (log,) = logs_of(read_tables(path, model, form, notes), model, form, notes)
    return log


def as_csv(columns):
    rows = (",".join(f"{x:.7f}" for x in row) for row in zip(*columns.values(), strict=True))
    return "\n".join([",".join(columns), *rows, ""])
