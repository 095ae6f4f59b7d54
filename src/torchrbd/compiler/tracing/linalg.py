"""Rules for ATen's products and small solves: each takes the graph and arrays of nodes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from torchrbd.compiler.graph import ONE, ZERO, Graph
from torchrbd.compiler.tracing.elementwise import less
from torchrbd.compiler.tracing.loops import solution
from torchrbd.compiler.tracing.reductions import over, with_gradient_of
from torchrbd.compiler.tracing.values import Nodes, Rule, Unsupported, each

Rows = list[list[int]]
MAX_SOLVE = 48
"""The most unknowns in a solve. Its size grows with their cube."""


def _dot(g: Graph, a: Nodes, b: Nodes) -> Nodes:
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"cannot multiply: the inner sizes are {a.shape[-1]} and {b.shape[-1]}")
    return over(g.total, each(g.mul, a, b), -1, False)


def _matmul(g: Graph, a: Nodes, b: Nodes) -> Nodes:
    return _dot(g, a[..., :, None, :], b.swapaxes(-1, -2)[..., None, :, :])


def _added_to(product: Rule) -> Rule:
    def rule(g: Graph, base: Nodes, a: Nodes, b: Nodes, beta: float = 1, alpha: float = 1) -> Nodes:
        keep, scale = g.const(beta), g.const(alpha)
        return each(lambda x, y: g.add(g.mul(keep, x), g.mul(scale, y)), base, product(g, a, b))

    return rule


def _cross(g: Graph, a: Nodes, b: Nodes, dim: int = -1) -> Nodes:
    if a.shape[dim] != 3 or b.shape[dim] != 3:
        raise ValueError(f"a cross product needs 3 components, not shapes {a.shape} and {b.shape}")
    terms = (each(g.mul, np.roll(a, -step, dim), np.roll(b, step, dim)) for step in (1, -1))
    return each(g.sub, *terms)


def _index_add(
    g: Graph, x: Nodes, dim: int, index: Nodes, source: Nodes, alpha: float = 1
) -> Nodes:
    total, scale = np.moveaxis(x, dim, 0).copy(), g.const(alpha)
    for row, term in zip(index.ravel().tolist(), np.moveaxis(source, dim, 0), strict=True):
        total[row] = each(lambda a, b: g.add(a, g.mul(scale, b)), total[row], term)
    return np.moveaxis(total, 0, dim).copy()


def _per_matrix(
    solve: Callable[[Rows, Rows], Rows], a: Nodes, b: Nodes, left: bool = True
) -> Nodes:
    if not left:
        return _per_matrix(solve, a.swapaxes(-1, -2), b.swapaxes(-1, -2)).swapaxes(-1, -2)
    if not a.shape[-1] == a.shape[-2] == b.shape[-2]:
        raise ValueError(f"cannot solve with shapes {a.shape} and {b.shape}")
    if a.shape[-1] > MAX_SOLVE:
        raise Unsupported(f"it has {a.shape[-1]} unknowns, and the limit is {MAX_SOLVE}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    solutions = [solve(a[place].tolist(), b[place].tolist()) for place in np.ndindex(batch)]
    return np.array(solutions, dtype=np.int64).reshape(b.shape)


def minus_multiple(g: Graph, row: list[int], factor: int, other: list[int]) -> list[int]:
    return [g.sub(x, g.mul(factor, y)) for x, y in zip(row, other, strict=True)]


def _substitute(g: Graph, upper: bool, unit: bool, a: Rows, b: Rows) -> Rows:
    solved: dict[int, list[int]] = {}
    for i in reversed(range(len(a))) if upper else range(len(a)):
        row = b[i]
        for j, known in solved.items():
            row = minus_multiple(g, row, a[i][j], known)
        inverse = ONE if unit else g.div(ONE, a[i][i])
        solved[i] = [g.mul(x, inverse) for x in row]
    return [solved[i] for i in range(len(a))]


def _eliminate(g: Graph, a: Rows, b: Rows) -> Rows:
    """Gaussian elimination. Each sample picks its own pivots, so any regular matrix works."""
    size, rows = len(a), [left + right for left, right in zip(a, b, strict=True)]
    for k in range(size):
        for i in range(k + 1, size):
            swap = less(g, g.apply("abs", rows[k][k]), g.apply("abs", rows[i][k]))
            pairs = list(zip(rows[k], rows[i], strict=True))
            rows[k] = [g.select(swap, y, x) for x, y in pairs]
            rows[i] = [g.select(swap, x, y) for x, y in pairs]
        inverse = g.div(ONE, rows[k][k])
        for i in range(k + 1, size):
            rows[i] = minus_multiple(g, rows[i], g.mul(rows[i][k], inverse), rows[k])
    return _substitute(g, True, False, rows, [row[size:] for row in rows])


def _solution(g: Graph, a: Rows, b: Rows) -> Rows:
    """Its derivatives take one more solve with the same factors, and none of the elimination."""
    matrix = np.array(a)

    def solve(y: Nodes) -> Nodes:
        return np.array(_eliminate(g, a, y.tolist()))

    rows: Rows = solution(g, np.array(b), partial(_matmul, g, matrix), solve).tolist()
    return rows


def _solve(
    g: Graph, a: Nodes, b: Nodes, left: bool = True, check_errors: bool = False
) -> tuple[Nodes, ...]:
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    x = _per_matrix(partial(_solution, g), a, b[..., None] if is_vector else b, left)
    return (
        x[..., 0] if is_vector else x,
        np.zeros_like(a),
        np.zeros(a.shape[:-1], np.int64),
        _fine(a),
    )


def _inverse(g: Graph, a: Nodes, check_errors: bool = False) -> tuple[Nodes, Nodes]:
    identity = np.where(np.eye(a.shape[-1], dtype=bool), ONE, ZERO)
    return _per_matrix(partial(_solution, g), a, identity), _fine(a)


def _fine(a: Nodes) -> Nodes:
    """LAPACK's `info`. A kernel cannot raise: a matrix with no solution gives NaN or infinity."""
    return np.full(a.shape[:-2], ZERO)


def _lower_factor(g: Graph, a: Rows, _: Rows) -> Rows:
    factor = [[ZERO] * len(a) for _ in a]
    for j in range(len(a)):
        for i in range(j, len(a)):
            entry = a[i][j]
            if entry != a[j][i]:  # PyTorch reads one triangle, and gives both the gradient
                entry = with_gradient_of(g, entry, g.mul(g.const(0.5), g.add(entry, a[j][i])))
            for k in range(j):
                entry = g.sub(entry, g.mul(factor[i][k], factor[j][k]))
            factor[i][j] = (
                g.apply("sqrt", entry) if i == j else g.mul(entry, g.div(ONE, factor[j][j]))
            )
    return factor


def _cholesky(
    g: Graph, a: Nodes, upper: bool = False, check_errors: bool = False
) -> tuple[Nodes, Nodes]:
    return _per_matrix(partial(_lower_factor, g), a, a, left=not upper), _fine(a)


def _solve_triangular(
    g: Graph, a: Nodes, b: Nodes, upper: bool, left: bool = True, unitriangular: bool = False
) -> Nodes:
    return _per_matrix(partial(_substitute, g, upper == left, unitriangular), a, b, left)


def _cholesky_solve(g: Graph, b: Nodes, factor: Nodes, upper: bool = False) -> Nodes:
    lower = factor.swapaxes(-1, -2) if upper else factor
    return _solve_triangular(g, lower.swapaxes(-1, -2), _solve_triangular(g, lower, b, False), True)


LINEAR_ALGEBRA: dict[str, Rule] = {
    "dot": _dot,
    "mv": _dot,
    "mm": _matmul,
    "bmm": _matmul,
    "addmv": _added_to(_dot),
    "addmm": _added_to(_matmul),
    "baddbmm": _added_to(_matmul),
    "linalg_cross": _cross,
    "index_add": _index_add,
    "_linalg_solve_ex": _solve,
    "linalg_inv_ex": _inverse,
    "linalg_cholesky_ex": _cholesky,
    "linalg_solve_triangular": _solve_triangular,
    "cholesky_solve": _cholesky_solve,
    "_linalg_check_errors": lambda g, *args, **kwargs: None,
}
