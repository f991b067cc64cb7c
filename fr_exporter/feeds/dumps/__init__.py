"""Folders of dumps."""
