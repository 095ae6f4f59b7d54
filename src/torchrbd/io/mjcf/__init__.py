"""MJCF. MuJoCo parses and compiles it, and only the compiled model is read."""

from torchrbd.io.mjcf.compiler import compile_document, compiled_model
from torchrbd.io.mjcf.robot import read

__all__ = ["compile_document", "compiled_model", "read"]
