import numpy as np

from torchrbd.compiler.verification import SAMPLES

from support.stand_in_gpu import DEVICE

SECTOR, BATCH = 32, 128


def sector_ratio(program, dtype, driver):
    """The sectors that a launch asks for, over those that hold a number that it needs or gives."""
    inputs = [x.to(dtype)[np.arange(BATCH) % SAMPLES].to(DEVICE) for x in program.examples()]
    results = program.run(inputs, "fused")
    needed = {
        (tensor, (row * program.signature.widths[tensor] + column) * dtype.itemsize // SECTOR)
        for _, tensor, column in (node for node in program.graph().nodes if node[0] == "input")
        for row in range(BATCH)
    }
    least = len(needed) + sum(y.nbytes for y in results) // SECTOR
    return (driver.sectors_read + driver.sectors_written) / least
