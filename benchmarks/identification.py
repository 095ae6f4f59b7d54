"""Recover an arm's link masses from noisy torques: the paper's experiment, with our protocol.

    python benchmarks/identification.py xarm7.urdf                  # the experiment
    python benchmarks/identification.py xarm7.urdf --coverage       # are the errors honest?
    python benchmarks/identification.py xarm7.urdf --scale 1000000  # time and memory of a long log

Each seed draws positions uniformly within the limits, and speeds and accelerations from normal
distributions of 1 rad/s and 5 rad/s². Pinocchio gives the torques, each of which is multiplied by
1 + 0.05 N(0, 1). Every mass starts off by a factor drawn uniformly from 0.7 to 1.3. Centres of
mass and inertias are known, and there is no damping or friction.
"""

import argparse
import resource
import sys
import time

import numpy as np
import pinocchio as pin
import torch

import torchrbd as rbd
from torchrbd import sysid

SPEED, ACCELERATION, NOISE, START = 1.0, 5.0, 0.05, 0.3
DRIVES = {"armature": 0.05, "damping": 0.5, "friction": 0.3}
ADAM_STEPS, ADAM_RATE = 500, 0.05


def recording(path, model, samples, seed):
    generator = torch.Generator().manual_seed(seed)
    q = model.sample(samples, dtype=torch.float64, generator=generator)
    v, a, noise = torch.randn(3, samples, model.nv, dtype=torch.float64, generator=generator)
    v, a = SPEED * v, ACCELERATION * a
    peer = pin.buildModelFromUrdf(path)
    if list(peer.names)[1:] != model.joint_names or peer.nq != model.nq:
        sys.exit("This experiment needs an arm of revolute joints on a fixed base.")
    data, tau = peer.createData(), np.empty((samples, model.nv))
    for row, state in enumerate(zip(q.numpy(), v.numpy(), a.numpy(), strict=True)):
        tau[row] = pin.rnea(peer, data, *state)
    factors = torch.rand(len(model.mass), dtype=torch.float64, generator=generator)
    start = model.mass * (1 + START * (2 * factors - 1))
    return (q, v, a, torch.from_numpy(tau) * (1 + NOISE * noise)), start


def plain_adam(model, start, q, v, a, tau):
    """Adam on the unweighted mean squared error, through `rnea`, with no prior."""
    mass = start.clone().requires_grad_()
    learner, optimiser = model.replace(mass=mass), torch.optim.Adam([mass], lr=ADAM_RATE)
    for step in range(ADAM_STEPS):
        optimiser.param_groups[0]["lr"] = ADAM_RATE * (1 - step / ADAM_STEPS)
        optimiser.zero_grad()
        (rbd.rnea(learner, q, v, a) - tau).square().mean().backward()
        optimiser.step()
    return mass.detach()


def experiment(path, model, samples, seeds):
    masses, errors = {"start": [], "Gauss-Newton": [], "plain Adam": []}, []
    for seed in range(seeds):
        log, start = recording(path, model, samples, seed)
        result = sysid.identify(model.replace(mass=start), *log, fit=["mass"])
        masses["start"].append(start)
        masses["Gauss-Newton"].append(result.model.mass)
        masses["plain Adam"].append(plain_adam(model, start, *log))
        errors.append(result.standard_errors["mass"])
    names = [estimate.owner for estimate in result.estimates]
    links = [model.link_names.index(name) for name in names]

    print(f"Mean mass error in %, over {seeds} seeds of {samples:,} samples")
    print(f"{'':14}{''.join(f'{name:>9}' for name in names)}{'but first':>11}{'all':>8}")
    for method, found in masses.items():
        percent = 100 * (torch.stack(found) / model.mass - 1)[:, links].abs().mean(0)
        cells = "".join(f"{x:9.3f}" for x in percent)
        print(f"{method:14}{cells}{percent[1:].mean():11.3f}{percent.mean():8.3f}")
    misses = (torch.stack(masses["Gauss-Newton"]) - model.mass).abs()
    covered = (misses <= 1.96 * torch.stack(errors))[:, links]
    print(f"Within 1.96 standard errors: {int(covered.sum())} of {covered.numel()}")
    print("Status:", ", ".join(f"{each.owner} {each.status}" for each in result.estimates))


def coverage(path, model, samples, seeds):
    """How often the truth lies within 1.96 standard errors, with every parameter fitted."""
    truth = model.replace(**{name: np.full(model.nv, value) for name, value in DRIVES.items()})
    expected = {name: getattr(truth, name) for name in sysid.PARAMETERS if name != "offset"}
    hits, counts = np.zeros((2, 2), dtype=int)
    for seed in range(seeds):
        (q, v, a, tau), start = recording(path, model, samples, seed)
        tau = tau + truth.armature * a - rbd.passive_torque(truth, q, v)
        result = sysid.identify(model.replace(mass=start), q, v, a, tau)
        for name, error in result.standard_errors.items():
            miss = (
                result.offset if name == "offset" else getattr(result.model, name) - expected[name]
            )
            once = torch.ones(3, 3).tril().bool() if name == "inertia" else True
            known = result.determined[name]
            for k, chosen in enumerate((known & once, ~known & (error > 0) & once)):
                hits[k] += int((miss.abs() <= 1.96 * error)[chosen].sum())
                counts[k] += int(chosen.sum())
    for label, hit, count in zip(("determined", "the others"), hits, counts, strict=True):
        print(f"Within 1.96 standard errors, {label}: {hit} of {count}, {hit / max(count, 1):.1%}")


def scale(path, model, samples):
    log, start = recording(path, model, samples, 0)
    wall, cpu = time.perf_counter(), time.process_time()
    result = sysid.identify(model.replace(mass=start), *log)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    if not result.converged:
        sys.exit("The fit did not converge.")
    print(
        f"{samples:,} samples, {len(result.estimates)} parameters, rank {result.rank}: "
        f"{wall:.1f} s, {cpu:.1f} s of CPU, {gigabytes:.2f} GB at the whole process's peak"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("urdf", help="the xArm7, or another arm")
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--scale", type=int, metavar="SAMPLES", help="time one fit of everything")
    parser.add_argument("--coverage", action="store_true", help="test the standard errors")
    options = parser.parse_args()
    model = rbd.load(options.urdf)
    # Pinocchio's inverse dynamics leave these out.
    model = model.replace(damping=np.zeros(model.nv), friction=np.zeros(model.nv))
    if options.scale:
        scale(options.urdf, model, options.scale)
    elif options.coverage:
        coverage(options.urdf, model, options.samples, options.seeds)
    else:
        experiment(options.urdf, model, options.samples, options.seeds)


if __name__ == "__main__":
    main()
