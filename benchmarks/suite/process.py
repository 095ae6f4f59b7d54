"""A peer's process, seen from outside. Whatever happens in it becomes a cell's record."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

from suite.cells import ERROR, OK, left_out

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class PeerProcess:
    """It starts when first needed, and again after a crash. Its caches are in `scratch`."""

    def __init__(self, entry, problem, settings, scratch, log):
        self._start_message = (entry.adapter, problem, settings)
        self._log, self._scratch = log, scratch
        self.timeout = settings.timeout * entry.patience
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        self._environment = {
            **os.environ,
            **dict.fromkeys(_THREAD_VARIABLES, str(settings.threads)),
            "PYTHONPATH": os.pathsep.join(
                str(Path(folder).resolve()) for folder in (Path(__file__).parents[1], *inherited)
            ),
            "TORCHRBD_CACHE_DIR": str(scratch / "kernels"),
            "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no pool that outlives a killed process
            **dict(entry.environment),
        }
        self._process = self._connection = self._failed_start = None
        self._fatal = {}

    def measure(self, cell):
        # What ended the process once is not tried with every other batch.
        work = (cell.algorithm, cell.mode)
        if failure := self._failed_start or self._fatal.get(work):
            return failure
        if self._process is None and (answer := self._start())["status"] != OK:
            self.stop()
            self._failed_start = answer
            return answer
        answer = self._ask(cell)
        if self._process is None:
            self._fatal[work] = left_out(ERROR, f"{answer['reason']} in an earlier cell")
        return answer

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._process = None

    def _start(self):
        self._scratch.mkdir(parents=True, exist_ok=True)
        self._connection, theirs = multiprocessing.Pipe()
        with theirs, self._log.open("a") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "suite.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=self._environment,
                cwd=self._scratch,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self._ask(self._start_message)

    def _ask(self, message):
        process = self._process
        try:
            self._connection.send(message)
            if self._connection.poll(self.timeout):
                return self._connection.recv()
        except (EOFError, ConnectionError):
            self.stop()
            return left_out(ERROR, f"its process crashed (status {process.returncode})")
        self.stop()
        return left_out(ERROR, f"no answer in {self.timeout:g} s")
