"""Runs inside the trainer and publishes raw facts. Nothing here raises into the caller."""
