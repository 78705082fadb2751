# One worker node with all of the machine's GPUs and CPUs, since each GPU's worker needs a CPU:
#   docker compose -f compose.yaml -f compose.gpu.yaml up --wait
services:
  worker:
    image: contraray:cuda
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        DEVICE: cuda
    command: [ray, start, --block, "--address=head:6379"]
    shm_size: 16gb
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
