"""How well the data determine each parameter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.sysid.fitting.solver import Solution
from torchrbd.sysid.parameters import Floats

# A parameter is determined once the data have cut its prior's spread to this share.
_DETERMINED = 0.1
# A parameter is faint if a change by its prior's spread is fewer standard errors than this,
# even with all the others known.
_FAINT = 3.0
# In units of χ²: what putting a link's unseen parameters back may cost.
_HARMLESS = 9.0


class Assessment(NamedTuple):
    """The final natural parameters. `unseen` ones equal the prior's exactly.

    `combination_errors` are the standard errors of the combinations that `assess` was given.
    """

    natural: Floats
    errors: Floats
    determined: NDArray[np.bool_]
    unseen: NDArray[np.bool_]
    rank: int
    combination_errors: Floats


def assess(solution: Solution, combinations: Floats) -> Assessment:
    """Each row of `combinations` weighs the linear parameters."""
    x, objective = solution.x, solution.objective
    parameterization = objective.parameterization
    natural, to_natural = parameterization.natural(x), parameterization.natural_slopes(x)
    slopes = parameterization.linear_slopes(x)
    root = objective.covariance_root(slopes)
    spread = np.concatenate([to_natural, combinations @ slopes]) @ root

    # The model's variance assumes even, independent noise. The jackknife's assumes neither, but
    # is itself noisy and knows nothing of the prior's share. The larger one is reported.
    modelled = np.square(spread).sum(1)
    from_prior = np.square(spread @ root.T).sum(1)
    resampled = np.square(spread @ _jackknife(solution, slopes @ root).T).sum(1)
    errors, combined = np.split(
        np.sqrt(np.maximum(modelled, from_prior + resampled)), [len(natural)]
    )

    prior_spread = np.linalg.norm(to_natural, axis=1)
    effect = np.linalg.norm(objective.slopes @ parameterization.linear_by_natural(natural), axis=0)
    faint = parameterization.free & (effect * prior_spread < _FAINT)
    natural, unseen = _restored(solution, natural, faint)
    rank = int((np.linalg.svd(objective.slopes @ slopes, compute_uv=False) > 1).sum())
    determined = parameterization.free & ~unseen & (errors < _DETERMINED * prior_spread)
    errors[unseen] = np.linalg.norm(parameterization.natural_slopes(0 * x), axis=1)[unseen]
    return Assessment(natural, errors, determined, unseen, rank, combined)


def _jackknife(solution: Solution, basis: Floats) -> Floats:
    """How the fit moves without each block, scaled so that the squares add up to a variance.

    `basis` holds changes of the linear parameters in which the whole fit's Hessian is the identity.
    """
    objective = solution.objective
    change = solution.change
    joints = [
        (joint, basis[joint.columns] / scale, joint.scores(change) / scale)
        for joint, scale in zip(objective.statistics, objective.scales, strict=True)
    ]
    moves = []
    for block in range(len(objective.statistics[0].blocks)):
        rows = np.concatenate([joint.blocks[block, :, :-2] @ own for joint, own, _ in joints])
        pull = sum(scores[block] @ own for _, own, scores in joints)
        # A block that alone shows some direction leaves almost nothing of the Hessian there.
        hessian = (1 + 1e-9) * np.eye(basis.shape[1]) - rows.T @ rows
        moves.append(np.linalg.solve(hessian, pull))
    centred: Floats = (moves - np.mean(moves, axis=0)) * np.sqrt(1 - 1 / len(moves))
    return centred


def _restored(
    solution: Solution, natural: Floats, faint: NDArray[np.bool_]
) -> tuple[Floats, NDArray[np.bool_]]:
    """Put the `faint` parameters back to the prior's values, where a link stays physical."""
    objective, parameterization = solution.objective, solution.objective.parameterization
    places = np.arange(len(natural))
    owners = np.where(places < parameterization.split, places // 10, places)
    rotational = (places < parameterization.split) & (places % 10 >= 4)
    restored = np.zeros_like(faint)
    for owner in np.unique(owners[faint]):
        cost = np.square(objective.residual(natural)).sum()
        own = faint & (owners == owner)
        for group in (own, own & ~rotational):
            trial = np.where(group, parameterization.prior, natural)
            harmless = np.square(objective.residual(trial)).sum() < cost + _HARMLESS
            emptied = owner < parameterization.split and not trial[10 * owner]
            whole = not emptied or np.array_equal(group, parameterization.free & (owners == owner))
            if harmless and whole and parameterization.is_physical(trial):
                natural, restored = trial, restored | group
                break
    return natural, restored
