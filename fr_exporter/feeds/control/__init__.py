"""The feed that polls PyTorch's control plane."""
