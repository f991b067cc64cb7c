"""Runs the feeds, judges their worlds and publishes immutable snapshots."""
