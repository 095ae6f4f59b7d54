"""The least time that a fused kernel could take, by its arithmetic and by its memory traffic."""

from functools import cache

import torch

from suite.cells import OK, parts_of
from suite.peak_rate import multiply_adds_per_second
from suite.peers.ours import separate_calls
from suite.reference import ALGORITHMS
from suite.timing import median_call
from torchrbd.api.fusion.arguments import Arguments
from torchrbd.api.fusion.traced import TracedProgram
from torchrbd.cli.kernel import program_of
from torchrbd.compiler.codegen.selection import select_instructions
from torchrbd.compiler.runtime.cpu import prefer_huge_pages

SINE_AND_COSINE = 25  # instructions for the pair


def floors(peer, problem, cell, settings):
    record = {
        "status": OK,
        "instructions": instruction_count(
            _listing(peer.model, problem.robot.frame, cell.algorithm)
        ),
        "memory_seconds": _memory_seconds(peer, problem, cell, settings.seconds_for(cell)),
    }
    if settings.device == "cpu":
        record["peak_rate"] = multiply_adds_per_second(cell.dtype, settings.threads)
        record["arithmetic_seconds"] = record["instructions"] * cell.batch / record["peak_rate"]
    return record


def instruction_count(listing):
    """Per sample, once products have joined their sums. Loads, stores and shuffles are free."""
    instructions = select_instructions(listing).instructions.values()
    circular = [operands for op, operands in instructions if op in ("sin", "cos")]
    return len(instructions) - len(circular) + SINE_AND_COSINE * len(set(circular))


@cache
def _listing(model, frame, algorithm):
    if algorithm != "combined":
        return program_of(model, ALGORITHMS[algorithm], frame).graph()
    state = (model.neutral()[None], *torch.zeros(2, 1, model.nv))
    return TracedProgram(separate_calls(model, frame), algorithm, Arguments(state, {}, 0)).graph()


def _memory_seconds(peer, problem, cell, budget):
    """To read as many numbers as the inputs have, and fill fresh results as the kernel's are."""
    like = {"dtype": getattr(torch, cell.dtype), "device": peer.device}
    width = sum(x[0].size for x in peer.inputs(cell.algorithm, problem.samples))
    inputs = torch.ones(cell.batch * width, **like)
    sizes = [problem.samples.answers[part][0].size for part in parts_of(cell.algorithm)]

    def move():
        results = [torch.empty(cell.batch * size, **like) for size in sizes]
        inputs.sum()
        for result in results:
            if result.is_cpu:
                prefer_huge_pages(result.data_ptr(), result.nbytes)
            result.fill_(1)

    return median_call(peer.awaited(move), budget)[0]
