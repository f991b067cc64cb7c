# The sidecar written out, for clusters without injection. Copy the five parts marked "fr-exporter" into any pod template.
apiVersion: v1
kind: Service
metadata:
  name: llama
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: llama
---
apiVersion: batch/v1
kind: Job
metadata:
  name: llama
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    metadata:
      labels:
        # fr-exporter 1: the label that the PodMonitor selects.
        fr-exporter/mode: sidecar
    spec:
      subdomain: llama
      restartPolicy: Never
      containers:
        - name: trainer
          image: my-trainer
          command: [torchrun, --nnodes=2, --nproc-per-node=8, --node-rank=$(JOB_COMPLETION_INDEX), --master-addr=llama-0.llama, train.py]
          resources:
            limits: {nvidia.com/gpu: 8}
            requests: {cpu: 32, memory: 256Gi}
          env:
            # fr-exporter 2: the job's name and attempt, the folders, and the recorder's switches.
            - name: FR_EXPORTER_TRAINING_JOB
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
            - {name: FR_EXPORTER_STATS_DIR, value: /fr-exporter/shm/stats}
            - {name: FR_EXPORTER_DUMP_DIR, value: /fr-exporter/dumps}
            - name: FR_EXPORTER_ATTEMPT
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}
            - {name: TORCH_FR_BUFFER_SIZE, value: "2000"}
            - {name: TORCH_NCCL_TRACE_BUFFER_SIZE, value: "2000"}
            - {name: TORCH_NCCL_DUMP_ON_TIMEOUT, value: "1"}
            - {name: TORCH_FR_DUMP_TEMP_FILE, value: /fr-exporter/dumps/rank_}
            - {name: TORCH_NCCL_DEBUG_INFO_TEMP_FILE, value: /fr-exporter/dumps/rank_}
          volumeMounts:
            # fr-exporter 3: the last path is the .zip entry that `python -m site` prints in your image.
            - {name: fr-exporter-stats, mountPath: /fr-exporter/shm}
            - {name: fr-exporter-dumps, mountPath: /fr-exporter/dumps}
            - {name: fr-exporter-probe, mountPath: /fr-exporter/probe, readOnly: true}
            - {name: fr-exporter-probe, mountPath: /usr/lib/python312.zip, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      initContainers:
        # fr-exporter 4: one container hands over the probe, and the other is the sidecar. Set both images.
        # To close the sidecar's page and API, give it the FR_EXPORTER_WEB_PUBLIC_KEY that `helm get notes` shows.
        - name: fr-exporter-probe
          image: fr-exporter:0.1.0
          imagePullPolicy: IfNotPresent
          command: [fr-exporter-pod, prepare]
          securityContext: &locked-down
            runAsUser: 65532
            runAsGroup: 65532
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          # To keep a pod Guaranteed, make the requests equal the limits.
          resources: &small
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: 500m, memory: 1Gi}
          volumeMounts:
            - {name: fr-exporter-probe, mountPath: /fr-exporter/probe}
            - {name: fr-exporter-stats, mountPath: /fr-exporter/shm}
        - name: fr-exporter
          restartPolicy: Always
          image: fr-exporter:0.1.0
          imagePullPolicy: IfNotPresent
          command: [fr-exporter-pod, serve]
          securityContext: *locked-down
          resources: *small
          env:
            - name: FR_EXPORTER_TRAINING_JOB
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
            - {name: FR_EXPORTER_STATS_DIR, value: /fr-exporter/shm/stats}
            - {name: FR_EXPORTER_DUMP_DIR, value: /fr-exporter/dumps}
            - name: FR_EXPORTER_POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: FR_EXPORTER_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: FR_EXPORTER_DUMP_MAX_AGE, value: "600"}
            - {name: FR_EXPORTER_LINGER, value: "15"}
            - {name: FR_EXPORTER_LOG_FORMAT, value: json}
            - {name: FR_EXPORTER_PAGE_AFTER, value: "240"}
            - {name: FR_EXPORTER_PAGE_AT_TIMEOUT_FRACTION, value: "0.5"}
            - {name: FR_EXPORTER_PAGE_SLOW_AFTER, value: "1800"}
            - {name: FR_EXPORTER_STALL_AFTER, value: "10"}
            - {name: FR_EXPORTER_WEB_LISTEN_ADDRESS, value: ":19870"}
          volumeMounts:
            - {name: fr-exporter-stats, mountPath: /fr-exporter/shm}
            - {name: fr-exporter-dumps, mountPath: /fr-exporter/dumps}
      volumes:
        # fr-exporter 5: what the containers share.
        - name: fr-exporter-probe
          emptyDir: {}
        - name: fr-exporter-stats
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
        - name: fr-exporter-dumps
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory}
