apiVersion: v2
name: trainer
description: A chart of your own that takes the sidecar from fr-exporter's templates
version: 0.1.0
dependencies:
  - name: fr-exporter
    version: 0.1.0
    repository: file://../../helm/fr-exporter
