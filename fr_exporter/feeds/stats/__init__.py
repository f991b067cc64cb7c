"""The feed that reads the stats directory, where probes publish."""
