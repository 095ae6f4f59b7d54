import shutil

import pytest

import torchrbd as rbd
from torchrbd import collision
from torchrbd.cli.kernel import assembly_of, program_of
from torchrbd.cli.options import Algorithm
from torchrbd.compiler.program import Program

from support.counting import count_calls
from support.differential import derivatives, rollout_on_terrain
from support.obstacles import small_robot
from support.ptxas import assemble
from support.robots import BRANCHED, PAPER_ROBOTS, paper_robot

pytestmark = pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not on the path")


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("algorithm", Algorithm)
def test_every_kernel_assembles(algorithm, backward):
    program = program_of(rbd.load(BRANCHED, floating_base=True), algorithm, "link3", backward)
    for target, bits in (("sm_75", 32), ("sm_89", 64), ("sm_90", 32), ("sm_120", 64)):
        assert 0 < assemble(assembly_of(program, bits, target), target).registers <= 255


def test_loops_and_tables_assemble(monkeypatch):
    programs = count_calls(monkeypatch, Program, "_compile")
    function, inputs = rollout_on_terrain(3)
    with rbd.backend("fused"):
        derivatives(function, inputs)
    assert len(programs) == 2
    for program, *_ in programs:
        for target, bits in (("sm_75", 64), ("sm_120", 32)):
            assert 0 < assemble(assembly_of(program, bits, target), target).registers <= 255


def test_branches_assemble(monkeypatch):
    programs, (model, shapes) = count_calls(monkeypatch, Program, "_compile"), small_robot()
    q, world = model.sample(2).requires_grad_(), collision.Spheres([0, 0, 0], 0.1)
    with rbd.backend("fused"):
        collision.penalty(model, q, shapes, world).sum().backward()
    assert len(programs) == 2
    for program, *_ in programs:
        assert 0 < assemble(assembly_of(program, 32, "sm_90"), "sm_90").registers <= 255


def test_the_stack_of_abas_backward_pass():
    path, floating = paper_robot("g1_23dof")
    program = program_of(rbd.load(path, floating_base=floating), Algorithm.aba, "", True)
    assert assemble(assembly_of(program, 32, "sm_90"), "sm_90").stack_bytes <= 2500


SPILL_LIMITS = [
    (name, a, 0) for name in PAPER_ROBOTS for a in ("forward_kinematics", "jacobian", "rnea")
]


@pytest.mark.parametrize(
    ("name", "algorithm", "most"), [*SPILL_LIMITS, ("go2", "aba", 0), ("g1_23dof", "aba", 1499)]
)
def test_register_spills(name, algorithm, most):
    path, floating = paper_robot(name)
    program = program_of(
        rbd.load(path, floating_base=floating), Algorithm(algorithm), PAPER_ROBOTS[name]
    )
    assert assemble(assembly_of(program, 32, "sm_90"), "sm_90").spilled_bytes <= most
