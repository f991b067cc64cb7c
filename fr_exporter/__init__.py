"""Names the rank that hung a PyTorch job. Trainers load this file, so it imports nothing."""

__version__ = "0.1.0"
