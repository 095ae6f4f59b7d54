"""What a kernel asks of a GPU's memory, as the stand-in counts it."""

import re

import pytest
import torch

import torchrbd as rbd
from torchrbd.cli.kernel import assembly_of, program_of
from torchrbd.cli.options import Algorithm
from torchrbd.compiler.codegen.ir import Block

from support.gpu import GPU
from support.robots import PAPER_ROBOTS, paper_robot
from support.sectors import sector_ratio


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["arm7", "spined_quadruped", *PAPER_ROBOTS])
def test_core_kernels_load_first_and_touch_few_more_sectors_than_they_must(name, dtype, driver):
    source, floating = paper_robot(name) if name in PAPER_ROBOTS else (name, None)
    model = rbd.load(source, floating_base=floating)
    for algorithm in Algorithm:
        program = program_of(model, algorithm, PAPER_ROBOTS.get(name, model.link_names[-1]))
        assert 1 <= sector_ratio(program, dtype, driver) <= 1.5
        assert driver.late_loads == 0


def test_the_counts_notice_scattered_and_late_loads(driver):
    first_and_last = rbd.fuse(lambda x: x[0] + x[-1])
    first_and_last(torch.ones(32, 9, device=GPU)[:, 1:])
    assert (driver.sectors_read, driver.sectors_written) == (8 * 32, 4)
    rbd.fuse(lambda x, y: x + y.sum())(torch.ones(32, device=GPU), torch.ones(32, 300, device=GPU))
    assert driver.late_loads == 32 * 300


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("algorithm", Algorithm)
def test_a_sample_is_tested_for_huge_angles_once(algorithm, backward):
    program = program_of(rbd.load("arm7", floating_base=True), algorithm, "tool", backward)
    body = re.search(r"\.entry kernel.*?^}", assembly_of(program, 64, "sm_90"), re.S | re.M)[0]
    assert body.lower().count(Block(64, 1).const(1e15).replace("0x", "0d")) == 1
    assert body.count("call.uni") > 1
