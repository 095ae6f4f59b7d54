import re
import runpy
import subprocess

from support.exported import compile_with
from support.robots import ROOT


def test_the_c_program_tracks_its_squat(tmp_path):
    folder = ROOT / "examples" / "c_controller"
    runpy.run_path(str(folder / "export.py"))["main"]([str(tmp_path)])
    sources = folder / "main.c", *tmp_path.glob("*.c")
    compile_with("gcc", "-I", tmp_path, *sources, "-lm", "-o", tmp_path / "squat")
    printed = subprocess.run(tmp_path / "squat", capture_output=True, text=True, check=True).stdout
    assert 0 < float(re.search(r"tracked to (\S+) mm", printed)[1]) < 0.5  # of a 40 mm squat
