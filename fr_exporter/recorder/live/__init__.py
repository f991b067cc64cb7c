"""Decodes the stats files of running probes into ranks."""
