scrapeAnnotations: true
injection:
  enabled: true
standalone:
  enabled: true
  dumpVolume:
    persistentVolumeClaim:
      claimName: dumps
podMonitor:
  enabled: false
prometheusRule:
  enabled: false
