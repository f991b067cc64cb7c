"""Pure functions from positions and traces to verdict, lag and stragglers."""
