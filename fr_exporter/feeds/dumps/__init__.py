"""Reads folders of dumps, and the logs and archives of a post-mortem."""
