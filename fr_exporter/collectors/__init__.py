"""The metrics: one file for each area, each a function of a snapshot."""
