injection:
  enabled: true
podMonitor:
  labels:
    release: monitoring
prometheusRule:
  labels:
    release: monitoring
