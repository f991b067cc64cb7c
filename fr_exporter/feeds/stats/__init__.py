"""The stats directory, where probes publish."""
