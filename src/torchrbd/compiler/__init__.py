"""From PyTorch code for one sample to a kernel for a batch. Nothing here knows about robots."""
