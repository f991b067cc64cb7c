standalone:
  enabled: true
  dumpVolume:
    persistentVolumeClaim:
      claimName: dumps
  subPath: traces
