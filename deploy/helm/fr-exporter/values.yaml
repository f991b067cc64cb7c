image:
  # Where you pushed the image. A training pod that cannot pull it does not start.
  repository: fr-exporter
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# The rest of this block applies to every exporter: sidecars and the standalone one.
port: 19870
# Seconds without progress before a verdict.
stallAfter: 10
# Any other flag of `fr-exporter serve`, as its variable. These win over the chart's own.
env: {}
#  FR_EXPORTER_WEB_METRICS_ONLY: "true"
securityContext:
  # Named here, or a pod that runs as root would pass its user on and be refused by runAsNonRoot.
  runAsUser: 65532
  runAsGroup: 65532
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault

# The sidecar, whether injected or included from this chart's templates.
sidecar:
  # Seconds it stays up after the trainer ends, for the last dump to be scraped. Keep it below the pod's grace period.
  linger: 15
  # Injection keeps the pod's QoS class: a Guaranteed pod gets the limits as requests too, and a BestEffort pod gets none.
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
    limits:
      cpu: 500m
      memory: 1Gi
  # The tmpfs that the probe writes to. Only what is used counts as memory.
  statsSize: 256Mi
  # The probe is mounted at LIB/pythonXY.zip for each pair of these, a place that Python always searches. An injected
  # pod names another folder with the annotation fr-exporter/python-lib.
  pythonLibs: [/usr/lib, /usr/lib64, /usr/local/lib, /opt/conda/lib]
  pythonVersions: ["3.10", "3.11", "3.12", "3.13", "3.14"]

# Adds the sidecar to pods labelled `fr-exporter/mode: inject`. Needs MutatingAdmissionPolicy.
injection:
  enabled: false
  # Empty selects every namespace.
  namespaceSelector: {}
  # `training_job` is the first of these labels that the pod has; else its controller's name; else its own.
  jobLabels:
    - fr-exporter/training-job
    - jobset.sigs.k8s.io/jobset-name
    - training.kubeflow.org/job-name
    - ray.io/cluster
    - batch.kubernetes.io/job-name
  # The attempt is the first of these; else the UID of the pod's controller, if the job is named after it.
  attemptLabels:
    - fr-exporter/attempt
    - jobset.sigs.k8s.io/restart-attempt

# One exporter for the dumps on a shared volume.
standalone:
  enabled: false
  # Any volume source. It is mounted read-only.
  dumpVolume: {}
  #  persistentVolumeClaim:
  #    claimName: dumps
  # The folder of that volume to watch; by default all of it.
  subPath: ""
  resources:
    requests:
      cpu: 100m
      memory: 256Mi
    limits:
      memory: 4Gi
  # For example supplementalGroups, where the dumps are not readable by everyone.
  podSecurityContext: {}
  imagePullSecrets: []
  nodeSelector: {}
  tolerations: []

# Scrapes every pod that has the label fr-exporter/mode, in every namespace.
podMonitor:
  enabled: true
  interval: 5s
  # kube-prometheus-stack selects by `release: ITS-RELEASE-NAME`.
  labels: {}

# Puts prometheus.io/scrape and prometheus.io/port on the pods, for a Prometheus without the operator.
scrapeAnnotations: false

prometheusRule:
  enabled: true
  interval: 5s
  # kube-prometheus-stack selects by `release: ITS-RELEASE-NAME`.
  labels: {}
  # docs/alerts.md explains each alert.
  thresholds:
    # An absent or unresponsive rank warns at once, and pages when peers have waited this much of their timeout.
    pageAtTimeoutFraction: 0.5
    # How long a page outlives its evidence, unless the rank runs again.
    pageHoldSeconds: 300
    timeoutNearFraction: 0.8
    stalledFor: 30s
    # Dumps older than this raise nothing.
    dumpMaxAgeSeconds: 600
    # The share of its time that a job loses to one rank.
    stragglerRatio: 0.15
    stragglerFor: 15m
    eventCacheMissesPerMinute: 1
    eventCacheFor: 15m
    # Times its own mean so far, for a whole sync and for each actor.
    weightSyncSlowdown: 2
    # A sync shorter than this is never slow.
    weightSyncMinSeconds: 1
    weightSyncFor: 5m
    weightSyncStuckSeconds: 300
    exporterDownFor: 2m
    exporterBlindFor: 10m

# ConfigMaps for Grafana's dashboard loader.
dashboards:
  enabled: true
  labels:
    grafana_dashboard: "1"
  annotations: {}
  # Defaults to the release's namespace.
  namespace: ""
