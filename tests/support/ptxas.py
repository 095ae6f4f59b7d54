"""NVIDIA's assembler, asked what a kernel would use. Running a kernel never needs it."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    """Per thread. `spilled_bytes` is the larger of what is stored and what is loaded back."""

    registers: int
    spilled_bytes: int
    stack_bytes: int


def assemble(ptx: str, target: str) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = ["ptxas", "-v", f"-arch={target}", "kernel.ptx"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    registers = re.findall(r"Used (\d+) registers", result.stderr)
    spills = (re.findall(rf"(\d+) bytes spill {way}", result.stderr) for way in ("stores", "loads"))
    stack = sum(map(int, re.findall(r"(\d+) bytes stack frame", result.stderr)))
    return Usage(int(registers[0]), max(sum(map(int, sizes)) for sizes in spills), stack)
