# KubeRay, with injection. The head is labelled too: a driver there records weight syncs.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: llama
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      metadata: &watched
        labels:
          fr-exporter/mode: inject
        annotations:
          # The folder of the .zip entry that `python -m site` prints in your image.
          fr-exporter/python-lib: /home/ray/anaconda3/lib
      spec:
        containers:
          - name: ray-head
            image: my-trainer
            resources:
              limits: {cpu: 4, memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 4
      minReplicas: 4
      maxReplicas: 4
      rayStartParams: {}
      template:
        metadata: *watched
        spec:
          containers:
            - name: ray-worker
              image: my-trainer
              resources:
                limits: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 8}
