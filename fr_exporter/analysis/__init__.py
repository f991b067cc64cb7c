"""Every decision, as pure functions. `step` turns one observation of a world into its verdict."""

from fr_exporter.analysis.policy import Policy
from fr_exporter.analysis.reducer import WorldState, step

__all__ = ["Policy", "WorldState", "step"]
