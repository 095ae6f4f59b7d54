"""What a run is asked to do."""

from dataclasses import dataclass

from suite.cells import ALGORITHMS, BATCHES, DTYPES, LARGEST_PAPER_BATCH, MAIN_BATCH, UNBATCHED

LONGER_FOR_TABLES = 3


@dataclass(frozen=True)
class Settings:
    algorithms: tuple = ALGORITHMS
    dtypes: tuple = DTYPES
    batches: tuple = BATCHES  # ascending
    joints: tuple = (8, 16, 32, 64)  # of the generated robots whose operations are counted
    device: str = "cpu"
    threads: int = 2
    seconds: float = 0.1  # spent on timing a cell, if three calls take less
    rounds: int = 5  # of the cells that `plan.later_rounds` names
    slowest_call: float = 0.5
    timeout: float = 120.0  # for one cell; longer for the peers that compile
    full: bool = False
    compiled_robot: str = ""

    @property
    def main_batch(self):
        """The batch of the tables, the backward passes and the memory figures."""
        if MAIN_BATCH in self.batches:
            return MAIN_BATCH
        return max((b for b in self.batches if b <= LARGEST_PAPER_BATCH), default=self.batches[0])

    def seconds_for(self, cell):
        in_tables = cell.batch in (self.main_batch, UNBATCHED) and cell.mode in ("forward", "floor")
        return self.seconds * (LONGER_FOR_TABLES if in_tables else 1)
