"""The PyTorch door: a backend for `torch.compile`, which finds it by its entry point."""
