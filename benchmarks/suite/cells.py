"""What can be measured, and what can become of a measurement."""

from typing import NamedTuple

# The inputs of each algorithm. "combined" is the paper's control loop: pose, Jacobian and RNEA.
INPUTS = {
    "fk": ("q",),
    "jacobian": ("q",),
    "rnea": ("q", "v", "a"),
    "crba": ("q",),
    "aba": ("q", "v", "tau"),
    "combined": ("q", "v", "a"),
}
ALGORITHMS = tuple(INPUTS)
DTYPES = ("float64", "float32")
BATCHES = (1, 8, 64, 512, 4096, 16384, 262144)
MAIN_BATCH = 4096
LARGEST_PAPER_BATCH = 16384
UNBATCHED = 0  # in place of a batch size: `q` has the shape `(nq,)`

OK = "ok"
NOT_INSTALLED = "not installed"
UNSUPPORTED = "unsupported"
WRONG = "wrong answer"
ERROR = "error"
OVER_BUDGET = "over budget"


class Cell(NamedTuple):
    """One measurement. Its `mode` is one of:

    forward   a call
    backward  a call and its gradient by every input
    again     a later round of a forward cell, whose time is the median of all its rounds
    cached    the first call in a new process that finds its kernel on disk
    floor     the least time that a fused kernel's arithmetic and memory traffic could take
    """

    robot: str
    peer: str
    algorithm: str
    dtype: str
    batch: int
    mode: str = "forward"


def parts_of(algorithm):
    return ("fk", "jacobian", "rnea") if algorithm == "combined" else (algorithm,)


def left_out(status, reason):
    return {"status": status, "reason": reason}
