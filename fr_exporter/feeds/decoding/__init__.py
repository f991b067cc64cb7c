"""Decodes dumps and samples in worker processes, which the feeds share."""
