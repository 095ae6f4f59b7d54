"""Operations, registers, spills and stack of the float32 GPU kernels, from ptxas. It needs no GPU.

python benchmarks/registers.py FOLDER [sm_90]
"""

import sys
from pathlib import Path

from paper import models

from torchrbd.cli.kernel import assembly_of, program_of
from torchrbd.cli.options import Algorithm

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.ptxas import assemble


def cell(program, target):
    usage = assemble(assembly_of(program, 32, target), target)
    return " / ".join(f"{number:,}" for number in (program.graph().operations(), *usage))


def main(folder, target="sm_90"):
    print("operations / registers / bytes spilled / bytes of stack")
    for backward in (False, True):
        print(f"\n| {'backward' if backward else 'forward'} | {' | '.join(Algorithm)} |")
        for name, (model, frame) in models(folder).items():
            programs = (program_of(model, algorithm, frame, backward) for algorithm in Algorithm)
            print(f"| {name} | {' | '.join(cell(program, target) for program in programs)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
