"""`fr-exporter run`: starts a training command with the probe attached."""
