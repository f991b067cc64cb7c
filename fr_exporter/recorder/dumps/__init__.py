"""Decodes Flight Recorder dumps and the probe's snapshots, and assembles them into worlds."""
