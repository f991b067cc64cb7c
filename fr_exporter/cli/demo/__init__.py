"""`fr-exporter demo`: serves a recorded or a live hang."""
