"""The shared vocabulary: trace, position, verdict, snapshot."""
