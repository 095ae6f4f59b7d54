"""What obstacles and worlds accept, and what they refuse."""

import copy
import math
import pickle
import re

import numpy as np
import pytest
import torch

import torchrbd as rbd
from torchrbd.collision import (
    Boxes,
    Capsules,
    Cylinders,
    Grid,
    HeightField,
    Spheres,
    World,
    distance,
)

from support.obstacles import random_poses, random_world, small_robot

EYE = np.eye(4)[None]
MOVED = np.array([[1, 0, 0, 0.3], [0, 1, 0, 0.2], [0, 0, 1, 0.1], [0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Boxes(EYE, [[1, -1, 1]]), "Boxes.size[0, 1] is negative"),
        (lambda: Spheres([[0, 0, 0]] * 2, [1, -1]), "Spheres.radius[1] is negative"),
        (lambda: Capsules(EYE, 1, -1), "Capsules.length[0] is negative"),
        (lambda: Cylinders(EYE, math.nan, 1), "Cylinders.radius[0] is NaN"),
        (lambda: Boxes(MOVED.T, [1, 1, 1]), "The position belongs in the last column"),
        (lambda: Boxes(np.diag([1, 1, 1.01, 1]), [1, 1, 1]), "scales or shears"),
        (lambda: Boxes(np.diag([1, 1, -1, 1]), [1, 1, 1]), "mirrors"),
        (lambda: HeightField(np.zeros((2, 2)), 1, 2 * EYE[0]), "HeightField.pose is not rigid"),
        (lambda: Boxes(np.zeros((2, 7)), [1, 1, 1]), "Boxes.pose has shape (2, 7)"),
        (lambda: Boxes(EYE, 1.0), "Boxes.size has shape ()"),
        (lambda: Boxes(random_poses(2), np.ones((3, 3))), "expected (..., 2, 3)"),
        (lambda: Boxes(random_poses(4, 2), np.ones((3, 2, 3))), "do not broadcast"),
        (lambda: Boxes(EYE, [1, 1, 1], enabled=[2]), "neither True nor False"),
        (lambda: Boxes(EYE, "large"), "Boxes.size must be a tensor"),
        (lambda: Spheres(np.zeros((100_001, 3)), 1), "limit of 100,000"),
        (lambda: HeightField(np.zeros((1, 5)), 1), "at least 2 entries"),
        (lambda: HeightField(np.zeros((2, 2)), 0), "spacing[0] is not positive"),
        (lambda: Grid(np.zeros((2, 2)), 1), "expected 3 last axes"),
        (lambda: Grid(torch.zeros(()).expand(300, 300, 300), 1), "at most 16,777,216"),
        (lambda: World([Boxes(EYE, [1, 1, 1])]), "cannot hold a list"),
        (lambda: World(*[Boxes(EYE, [1, 1, 1])] * 33), "at most 32"),
        (
            lambda: World(Spheres(np.zeros((2, 1, 3)), 1), Spheres(np.zeros((3, 1, 3)), 1)),
            "broadcast",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(rbd.ArgumentError, match=re.escape(message)):
        make()


def test_every_way_to_give_a_box_means_the_same(backend):
    model, shapes = small_robot()
    q = model.sample(3, dtype=torch.float64)
    full = Boxes(torch.tensor(MOVED)[None], torch.tensor([[1.0, 2, 1]], dtype=torch.float64))
    expected = distance(model, q, shapes, World(full))
    for box in (
        Boxes(MOVED, [1, 2, 1]),
        Boxes([MOVED.tolist()], np.array([[1, 2, 1]]), enabled=True),
        Boxes(np.asfortranarray([MOVED] * 2), torch.tensor([1.0, 2, 1]), np.array([False, True])),
        pickle.loads(pickle.dumps(full)),
        copy.deepcopy(full),
    ):
        assert torch.equal(distance(model, q, shapes, World(box)), expected)


def test_tensors_are_read_at_every_query(backend):
    model, shapes = small_robot()
    q, center, radius = model.neutral(), torch.tensor([[3, 0, 0], [9, 0, 0]]), torch.tensor([0.5])
    world = World(Spheres(center, radius))
    before = distance(model, q, shapes, world).item()
    radius += 0.25
    assert distance(model, q, shapes, world).item() == pytest.approx(before - 0.25, abs=1e-6)


def test_a_world_is_indexed_converted_and_taken_apart():
    world = random_world(5, 2)
    assert torch.equal(world[1:3].obstacles[0].size, world.obstacles[0].size[1:3])
    assert world.to(torch.float32).obstacles[3].length.dtype == torch.float32
    assert repr(world[0]).startswith("World(<Boxes: pose (2, 4, 4)>, <Spheres")
    with pytest.raises(IndexError, match="shared by all environments"):
        world[0][0]


def test_arrays_are_copied_and_tensors_kept_whatever_their_layout():
    arrays = [np.zeros((3, 3), dtype) for dtype in (float, np.int16, ">f4")]
    arrays += [turn(np.zeros((3, 3))) for turn in (np.flipud, np.rot90, np.transpose)]
    tensors = [torch.zeros(3, 3).T, torch.zeros(3, 3, dtype=torch.int16), torch.zeros(6, 3)[::2]]
    for heights in arrays + tensors:
        world = World(HeightField(heights, 1.0))
        unconverted, converted = world.to("cpu"), world.to(torch.float64)
        heights[:] = 2
        found = [x.obstacles[0].heights.max().item() for x in (world, unconverted, converted)]
        assert found == ([2, 2, 0] if torch.is_tensor(heights) else [0, 0, 0])
