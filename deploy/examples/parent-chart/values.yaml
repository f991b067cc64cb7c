# A claim to keep dumps on. Without one they end with the pod.
dumpClaim: ""

fr-exporter:
  sidecar:
    # Where this image's Python is.
    pythonLibs: [/usr/lib]
    pythonVersions: ["3.12"]
  # The cluster's own release of fr-exporter has these.
  podMonitor:
    enabled: false
  prometheusRule:
    enabled: false
  dashboards:
    enabled: false
