"""Watches the inputs, keeps each world's state and publishes immutable snapshots."""
