"""The optional packages that some formats need."""

import importlib
from typing import Any

from torchrbd.errors import MissingExtraError


def require(package: str, extra: str, purpose: str) -> Any:
    """Import `package`, or say which extra brings it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {package}, which cannot be imported ({error}). "
            f'Install the `{extra}` extra: run `pip install ".[{extra}]"` in torchrbd\'s folder.'
        ) from error
