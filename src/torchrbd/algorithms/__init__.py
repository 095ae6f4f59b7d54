"""The mathematics: each algorithm once, in plain PyTorch, with samples along the last axis.

Control flow depends on the robot alone, never on a tensor's values, so the same code can be
traced into a kernel. Shapes count `rows` (bodies) and `axes` (their joints' degrees of freedom),
as `model.tree.Tree` orders them. Featherstone is his *Rigid Body Dynamics Algorithms* (2008).
"""
