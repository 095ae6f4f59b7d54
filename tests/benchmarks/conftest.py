import sys

from support.robots import ROOT

sys.path.insert(0, str(ROOT / "benchmarks"))
