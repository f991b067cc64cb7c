"""PyTorch's control plane, polled."""
