{{- $watch := dict
  "chart" (index .Subcharts "fr-exporter")
  "jobLabel" "batch.kubernetes.io/job-name"
  "attemptLabel" "batch.kubernetes.io/controller-uid"
  "dumpClaim" .Values.dumpClaim -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "fr-exporter.podLabels" $watch | nindent 8 }}
    spec:
      restartPolicy: Never
      initContainers: {{- include "fr-exporter.initContainers" $watch | nindent 8 }}
      containers:
        - name: trainer
          image: my-trainer
          command: [torchrun, --standalone, --nproc-per-node=8, train.py]
          resources:
            limits: {nvidia.com/gpu: 8}
          env: {{- include "fr-exporter.trainerEnv" $watch | nindent 12 }}
          volumeMounts:
            {{- include "fr-exporter.trainerMounts" $watch | nindent 12 }}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        {{- include "fr-exporter.volumes" $watch | nindent 8 }}
        - name: shm
          emptyDir: {medium: Memory}
