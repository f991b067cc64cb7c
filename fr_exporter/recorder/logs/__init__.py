"""Parses the logs of failed jobs into ranks and errors."""
