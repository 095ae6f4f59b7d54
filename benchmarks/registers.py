"""Operations, registers and spills of the float32 GPU kernels, from ptxas. It needs no GPU.

python benchmarks/registers.py FOLDER [sm_90]
"""

import sys
from pathlib import Path

from paper import ROBOTS, load

from torchrbd.cli.kernel import assembly_of, program_of
from torchrbd.cli.options import Algorithm
from torchrbd.cli.ptxas import assemble


def main(folder, target="sm_90"):
    print("operations / registers / bytes spilled\n\n| | " + " | ".join(Algorithm) + " |")
    for name, frame in ROBOTS.items():
        model, cells = load(Path(folder), name), []
        for algorithm in Algorithm:
            program = program_of(model, algorithm, frame)
            usage = assemble(assembly_of(program, 32, target), target)
            cells.append(
                f"{program.graph().operations():,} / {usage.registers} / {usage.spilled_bytes}"
            )
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
