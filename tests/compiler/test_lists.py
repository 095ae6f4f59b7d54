"""Lists and tables of `control.py`: a kernel against the torch backend, and that against loops."""

import numpy as np
import pytest
import torch

import torchrbd as rbd
from torchrbd.api import toolkit
from torchrbd.compiler.tracing import lists
from torchrbd.control import Search, Terms, control_for
from torchrbd.spatial.choices import look_up

from support.compare import assert_matches

MODEL = rbd.load("arm7")
CANDIDATES, CAPACITIES = 40, (3, 30)
ENTRIES = np.arange(CANDIDATES) * 3 % 7
LISTS = np.arange(CANDIDATES) % 20 // 10  # two searches, each of which adds to both lists
WEIGHTS = np.linspace(-1, 1, CANDIDATES)


@toolkit.operation
def _test_lists(constants, unrolled):
    def compute(data):
        control, constant = control_for(data.q), data.tables.constant
        values = control.table(data.q.repeat(3, 1))

        def value(numbers):
            entries = look_up(control.table(constant(ENTRIES.astype(float))), numbers)
            return look_up(values, entries) + look_up(control.table(constant(WEIGHTS)), numbers)

        def records(numbers):
            both = torch.stack([value(numbers), value(numbers) - 1], 1)
            return both > 0.5, torch.stack([both, both.square()], 2)

        def step(totals):
            searches = [
                Search(span, LISTS[span], lambda numbers: value(numbers) < 2.5, records)
                for span in (range(20), range(20, 40))
            ]
            found, terms = control.collect(data.q, searches, CAPACITIES), []
            for (rows, count), capacity in zip(found, CAPACITIES, strict=True):
                used = count.clamp(max=capacity)
                (ys,) = control.map_list(used, lambda x: [(x + totals[0][:2]).cos()], rows)
                terms.append(Terms(used, torch.sin, [ys], np.array([[0, 2]])))
            return control.add_up(3, terms), torch.stack([count for _, count in found])

        return control.repeat(2, step, [data.tables.zeros(3), data.tables.zeros(2)])

    return toolkit.Binding({}, compute)


def by_loops(q):
    kept, totals = [[], []], q.new_zeros(3)
    for entry, which, weight in zip(ENTRIES, LISTS, WEIGHTS, strict=True):
        value = q[entry] + weight
        kept[which] += [x for x in (value, value - 1) if x > 0.5 and value < 2.5]
    for _ in range(2):
        rows = [
            torch.stack([x, x * x]) for xs, n in zip(kept, CAPACITIES, strict=True) for x in xs[:n]
        ]
        first, last = sum(((x + totals[:2]).cos().sin() for x in rows), 0 * q[:2])
        totals = torch.stack([first, 0 * first, last])
    return totals, torch.tensor([len(x) for x in kept])


@pytest.mark.parametrize("unrolled", [512, 0])
def test_lists_of_any_length_and_their_gradients(backend, unrolled, monkeypatch):
    monkeypatch.setattr(lists, "_MOST_UNROLLED", unrolled)
    q = MODEL.sample(37, dtype=torch.float64)
    q[::5] = -3  # empty lists, between full ones
    q.requires_grad_()
    totals, counts = toolkit.evaluate(_test_lists, MODEL, (unrolled,), {"q": q})
    expected, numbers = map(torch.stack, zip(*map(by_loops, q), strict=True))
    assert torch.equal(counts.long(), numbers) and numbers[:, 0].max() > CAPACITIES[0]
    assert_matches(totals, expected)
    assert_matches(*(torch.autograd.grad(y.square().sum(), q)[0] for y in (totals, expected)))
