"""Bridges to simulators. None of them is imported until it is asked for."""
