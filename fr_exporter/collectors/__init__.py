"""One file per metric area, each a function of a snapshot."""
