image:
  # Where you pushed the image. A training pod that cannot pull it does not start.
  repository: fr-exporter
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:..., which outranks the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, added to our own pods and to injected ones. A pod can use only those in its own namespace.
  pullSecrets: []

# The rest of this block applies to every exporter: sidecars, hubs and the standalone one.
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
# Leaves user and group ids for OpenShift to assign. By default, this is true where the cluster is OpenShift.
openshift: null

# One password closes every page and API. Metrics stay open. Sidecars get only its public key, so jobs' namespaces need no Secret.
access:
  enabled: true
  # Your own Secret, with 20 or more random characters as `password`. By default the chart makes one, and keeps it.
  # Set this and `publicKey` under `helm template` and Argo CD, where the chart would draw a new password each time.
  secret: ""
  # What `fr-exporter print public-key` gives for that password. In a parent chart, set it to close the job's sidecars.
  publicKey: ""

# A Secret with a Prometheus web configuration as `web.yml`, and the files that it names, for the sidecars and the
# standalone exporter. Each job's namespace needs a copy. Where there is none, the job runs and its sidecar serves nothing.
webConfigSecret: ""

# The exporter that polls the sidecars and judges each job as a whole.
hub:
  # By default a release has one, unless it only lends its templates to a parent chart or runs a standalone exporter
  # (podMonitor, prometheusRule, dashboards and injection are all off), or `env` limits the sidecars to metrics.
  enabled: null
  # The hub may list and watch the pods of these namespaces, and nothing else. Empty means all of them.
  namespaces: []
  # A label selector that narrows its pods further, such as `team=vision`.
  selector: ""
  # The address at which people reach its page, for the links in alerts. By default, that of its Service.
  externalUrl: ""
  # Several hubs in place of one. Each has its own `namespaces`, `selector` and `externalUrl`. Give all of a job's pods
  # to the same hub.
  shards: {}
  #  vision: {namespaces: [vision]}
  #  rest: {selector: "team!=vision"}
  # A Secret with the hub's own web configuration as `web.yml`, and the files that it names.
  webConfigSecret: ""
  # A Secret with `client.yml`, in Prometheus's HTTP client format, for sidecars that have a web configuration.
  sidecarsConfigSecret: ""
  # How Prometheus gets past the hub's web configuration: `scheme`, `tlsConfig` and `basicAuth`, as under podMonitor.
  monitor: {}
  # Variables for hubs alone. These win over `env`.
  env: {}
  # Secrets whose keys become variables, for example FR_EXPORTER_NOTIFY.
  envSecrets: []
  # A ConfigMap whose keys become programs in /scripts, for FR_EXPORTER_ON_HANG.
  scriptsConfigMap: ""
  # Where incidents are kept. Without a claim they outlast a restart of the container, but not the pod.
  persistence:
    # By default there is a claim if a class is named below, or if Helm finds that the cluster has a default one. Set
    # this yourself where Helm cannot list storage classes, as under `helm template` and Argo CD.
    enabled: null
    size: 1Gi
    # A local or block volume, for SQLite. By default, the cluster's default class.
    storageClassName: ""
  resources:
    requests:
      cpu: 250m
      memory: 256Mi
    limits:
      memory: 4Gi
  podSecurityContext:
    fsGroup: 65532
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

networkPolicy:
  # Lets only the peers in `from` reach the hubs.
  enabled: false
  # Prometheus, and whatever brings people to the page. By default, the pods of the release's namespace.
  from:
    - podSelector: {}
  # Namespaces in which a policy of yours already isolates the training pods. Each gets a policy that lets the hubs and
  # the peers above reach the sidecars. List no other: the first policy to select a pod cuts it off from its peers.
  isolatedNamespaces: []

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
  # pod names another folder with the annotation fr-exporter/python-lib, or its trainer with fr-exporter/attach-to.
  pythonLibs: [/usr/lib, /usr/lib64, /usr/local/lib, /opt/conda/lib]
  pythonVersions: ["3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15", "3.15t"]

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

# Scrapes the hubs, and every pod that has the label fr-exporter/mode.
podMonitor:
  enabled: true
  interval: 5s
  # kube-prometheus-stack selects by `release: ITS-RELEASE-NAME`.
  labels: {}
  # Where to look for sidecars. Empty means every namespace.
  namespaces: []
  # For sidecars with a web configuration, as in a PodMonitor's endpoint.
  scheme: http
  tlsConfig: {}
  basicAuth: {}
  # Drops the sidecars' series by group, and most of their others (files/dropped-series.txt). The alerts and the
  # dashboards need none of them while a hub runs. By default, this is true where the release has a hub.
  dropPerGroupSeries: null

# Puts prometheus.io/scrape and prometheus.io/port on the pods, for a Prometheus without the operator.
scrapeAnnotations: false

prometheusRule:
  enabled: true
  interval: 5s
  # kube-prometheus-stack selects by `release: ITS-RELEASE-NAME`.
  labels: {}
  # Labels for every alert, such as `team: training`.
  alertLabels: {}
  # The names of alerts to leave out.
  disabled: []
  # Your copy of docs/alerts.md, for each alert's runbook_url. By default, the copy that the exporter serves.
  runbookUrl: ""
  # The severity of CollectiveDesync by the culprit's kind or else its cause; critical for any that is not listed.
  severity:
    exception: warning
  # docs/alerts.md explains each alert.
  thresholds:
    # The exporters decide when to page, and are given these three as flags. A rank that peers wait for pages when they
    # have waited this long, or this much of their timeout. So does a wait with no culprit.
    pageAfterSeconds: 240
    pageAtTimeoutFraction: 0.5
    # The same for a rank that writes a checkpoint, compiles, pauses where it has before or is late to start, and for a
    # job whose ranks all stand still.
    pageSlowAfterSeconds: 1800
    # How long a page outlives its evidence, unless the job advances again. At least 60.
    pageHoldSeconds: 300
    timeoutNearFraction: 0.8
    stalledFor: 30s
    # How long all ranks may stand still at one place, with nobody waiting for anybody, before a warning.
    standstillSeconds: 600
    # Dumps older than this raise nothing. The exporters are given this as a flag too.
    dumpMaxAgeSeconds: 600
    # The share of its time that a job loses to a slow GPU or link.
    stragglerRatio: 0.15
    stragglerFor: 15m
    eventCacheMissesPerMinute: 1
    eventCacheFor: 15m
    # Times its usual time, for a whole sync and for each actor.
    weightSyncSlowdown: 2
    # A sync shorter than this is never slow.
    weightSyncMinSeconds: 1
    weightSyncFor: 5m
    # How long a sync may be in progress, and the shortest time without one that counts as a stop.
    weightSyncStuckSeconds: 300
    exporterDownFor: 2m
    exporterBlindFor: 10m
    # How long a running pod may go without any Python that has the probe.
    probeMissingFor: 1m
    # An exporter that has read nothing for this long is stuck.
    feedStaleSeconds: 60
    exporterStuckFor: 1m

# ConfigMaps for Grafana's dashboard loader.
dashboards:
  enabled: true
  labels:
    grafana_dashboard: "1"
  annotations: {}
  # Defaults to the release's namespace.
  namespace: ""
