"""The `torchrbd` command."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from torchrbd.cli.bench import bench
from torchrbd.cli.calibrate import calibrate
from torchrbd.cli.excite import excite
from torchrbd.cli.export import export
from torchrbd.cli.identify import identify
from torchrbd.cli.info import info
from torchrbd.cli.kernel import kernel
from torchrbd.cli.spheres import spheres
from torchrbd.cli.view import view
from torchrbd.errors import Error

app = typer.Typer(
    help="Batched, differentiable rigid-body dynamics for PyTorch.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (info, view, spheres, excite, identify, calibrate, export, bench, kernel):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. A user's mistake gives one line on standard error, not a traceback."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            return int(app(words, prog_name="torchrbd", standalone_mode=False) or 0)
        except (Error, OSError, MemoryError) as error:
            _say("error", error)
            return 1
        except typer.Abort:
            return 130
        except Exception as error:
            # Usage errors come from Click, which some versions of Typer keep private.
            if not hasattr(error, "format_message"):
                raise
            _say("error", error.format_message())
            return 2


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("warning", message)


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {' '.join(str(message).split())}", file=sys.stderr)
