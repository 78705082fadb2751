# Pretraining on four GPUs. Change the image, the data and storage.uri, and make the Secret:
#   kubectl create secret generic contraray --from-env-file=FILE
# FILE sets MLFLOW_TRACKING_URI, and the credentials of MLflow and of the storage.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: contraray-gpu
spec:
  entrypoint: >-
    exec python -m contraray pretrain s3://bucket/photos --name photos
    --set storage.uri=s3://bucket/contraray
    --set cluster.workers=4 --set cluster.device=cuda
  runtimeEnvYAML: |
    env_vars:
      PYTHONUNBUFFERED: "1"
      RAY_JOB_STOP_WAIT_TIME_S: "120"  # Ray would kill a stopped job before its checkpoint.
  backoffLimit: 2  # Each retry has a new cluster, and resumes from the last checkpoint.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"  # `make lock` copies it from uv.lock.
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # It runs the job's driver, and no training.
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: &user
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: registry.example.com/contraray:cpu
              envFrom: &settings
                - secretRef: {name: contraray}
              securityContext: &unprivileged
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            automountServiceAccountToken: false
            securityContext: *user
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: registry.example.com/contraray:cuda
                envFrom: *settings
                securityContext: *unprivileged
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
