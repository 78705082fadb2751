# For the cluster of docker/compose.yaml, where MLflow has another address than it has on the host.
env_vars:
  MLFLOW_TRACKING_URI: http://mlflow:5000
