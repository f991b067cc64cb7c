"""`fr-exporter serve`: the exporter, as a sidecar, a hub or on its own."""
