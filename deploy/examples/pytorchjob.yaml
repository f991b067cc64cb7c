# Kubeflow Training Operator v1, with injection. The label goes on every replica's template.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: llama
spec:
  nprocPerNode: "8"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &template
        metadata:
          labels:
            fr-exporter/mode: inject
        spec:
          containers:
            - name: pytorch
              image: my-trainer
              command: [torchrun, train.py]
              resources:
                limits: {nvidia.com/gpu: 8}
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - name: shm
              emptyDir: {medium: Memory}
    Worker:
      replicas: 3
      restartPolicy: OnFailure
      template: *template
