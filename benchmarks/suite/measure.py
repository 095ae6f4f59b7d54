"""One cell in a peer's process: check the answer, and only then time it."""

from functools import partial

import numpy as np

from suite.cells import OK, UNBATCHED, WRONG, left_out, parts_of
from suite.timing import median_call, timed

# On the largest error over the largest value. These tell a wrong answer from a rounded one; some
# peers keep a robot's constants in float32, whatever their inputs are.
TOLERANCES = {"float32": 1e-2, "float64": 1e-5}
ROWS_CHECKED = 1024


def measure(peer, problem, cell, seconds, with_memory):
    inputs = _placed(peer, peer.inputs(cell.algorithm, problem.samples), cell)
    if cell.mode == "backward":
        rng = np.random.default_rng(0)
        weights = [rng.normal(size=y.shape) for y in _answers(peer, cell, problem.samples)]
        prepare = partial(peer.backward, cell, inputs, _placed(peer, weights, cell))
        error_of = partial(_gradient_error, peer, problem, cell, weights)
    else:
        prepare = partial(peer.forward, cell, inputs)
        error_of = partial(_value_error, peer, problem, cell)

    call = prepare()
    first, result = timed(call)
    error = error_of(result)
    del result
    if not error <= TOLERANCES[cell.dtype]:
        return left_out(WRONG, f"differs from Pinocchio by {error:.0e}")
    record = {"status": OK, "error": error, "first_seconds": first}
    if cell.mode != "cached":
        record["seconds"], record["calls"] = median_call(call, seconds)
    del call
    if with_memory:  # prepared afresh, so that a workspace counts
        record["peak_bytes"] = peer.peak_bytes(lambda: ((again := prepare()), again()))
    return record


def _placed(peer, arrays, cell):
    def batch_of(x):
        if cell.batch == UNBATCHED:
            return x[0].astype(cell.dtype)
        return np.resize(x.astype(cell.dtype), (cell.batch, *x.shape[1:]))

    return [peer.place(batch_of(x)) for x in arrays]


def _answers(peer, cell, samples):
    return [peer.answer(cell.algorithm, part, samples) for part in parts_of(cell.algorithm)]


def _rows(cell, got, like):
    """Rows of a result from its first to its last, and the sample that each is a copy of."""
    batch = max(cell.batch, 1)
    rows = np.linspace(0, batch - 1, min(batch, ROWS_CHECKED)).round().astype(int)
    return np.reshape(got, (batch, *like.shape[1:]))[rows], rows % len(like)


def _value_error(peer, problem, cell, result):
    errors, answers = [], _answers(peer, cell, problem.samples)
    for got, answer in zip(peer.arrays(cell, result), answers, strict=True):
        got, samples = _rows(cell, got, answer)
        errors.append(_relative(got, answer[samples]))
    return float(np.max(errors))


def _gradient_error(peer, problem, cell, weights, gradients):
    """Against central differences of Pinocchio's answers, in a random direction for each sample."""
    sides = (problem.ahead, problem.behind)
    expected = sum(
        _dot(weight, ahead - behind)
        for weight, ahead, behind in zip(
            weights, *(_answers(peer, cell, side) for side in sides), strict=True
        )
    )
    got = 0
    for gradient, ahead, behind in zip(
        gradients, *(peer.inputs(cell.algorithm, side) for side in sides), strict=True
    ):
        gradient, samples = _rows(cell, peer.to_numpy(gradient), ahead)
        got = got + _dot(gradient, (ahead - behind)[samples])
    return _relative(got, expected[samples])


def _dot(x, y):
    return (x * y).reshape(len(x), -1).sum(axis=1)


def _relative(got, expected):
    return float(np.abs(got - expected).max() / (np.abs(expected).max() or 1))
