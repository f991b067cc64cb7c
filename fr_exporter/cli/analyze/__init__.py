"""`fr-exporter analyze`: the verdict on dumps and logs, once."""
