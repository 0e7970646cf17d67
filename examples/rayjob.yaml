# A KubeRay RayJob: 'kubectl apply -f examples/rayjob.yaml'. It needs
#   an image with this package installed and the checkout at /opt/sgg,
#   a ReadWriteMany claim named sgg-shared, with the data under data/,
#   kubectl create secret generic sgg-ray --from-literal=token=$(openssl rand -hex 32)
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sgg-table1
spec:
  entrypoint: sgg run /opt/sgg/experiments/table1.yaml --out /shared/runs/table1
  backoffLimit: 2 # a new cluster resumes from the files
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image YOUR_IMAGE
          env: &env
            - {name: SGG_DATA, value: /shared/data}
            - {name: RAY_AUTH_MODE, value: token}
            - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: sgg-ray, key: token}}}
            - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}
  rayClusterSpec:
    rayVersion: 2.61.0
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # the driver alone runs here
      template:
        spec:
          containers:
            - name: head
              image: *image
              env: *env
              resources: {limits: {cpu: 4, memory: 16Gi}}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
          volumes: &volumes
            - {name: shared, persistentVolumeClaim: {claimName: sgg-shared}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *env
                resources: {limits: {cpu: 8, memory: 48Gi, nvidia.com/gpu: 1}}
                volumeMounts: *mounts
            volumes: *volumes
