"""Record PyTorch code, run on one symbolic sample, as a scalar graph."""
