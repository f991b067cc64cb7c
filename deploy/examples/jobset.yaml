# A JobSet with injection, which keeps its dumps on a shared volume. Each sidecar reads only its own pod's ranks there.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: llama
spec:
  failurePolicy:
    maxRestarts: 3
  replicatedJobs:
    - name: node
      template:
        spec:
          completions: 4
          parallelism: 4
          backoffLimit: 0
          template:
            metadata:
              labels:
                fr-exporter/mode: inject
            spec:
              restartPolicy: Never
              containers:
                - name: trainer
                  image: my-trainer
                  command: [torchrun, --nnodes=4, --nproc-per-node=8, --node-rank=$(JOB_COMPLETION_INDEX), --master-addr=llama-node-0-0.llama, train.py]
                  env:
                    - {name: FR_EXPORTER_DUMP_DIR, value: /outputs/traces/$(FR_EXPORTER_TRAINING_JOB)}
                  resources:
                    limits: {nvidia.com/gpu: 8}
                  volumeMounts:
                    - {name: outputs, mountPath: /outputs}
                    - {name: shm, mountPath: /dev/shm}
              volumes:
                - name: outputs
                  persistentVolumeClaim: {claimName: outputs}
                - name: shm
                  emptyDir: {medium: Memory}
