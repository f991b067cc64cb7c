apiVersion: v2
name: fr-exporter
description: Names the rank that hung a PyTorch job
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [prometheus, pytorch, nccl, flight-recorder]
