"""The document that a sidecar gives its hub at /api/v1/view: its schema, and the sidecar's side."""
