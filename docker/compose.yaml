# A whole cluster on one machine. Run ./make-secrets once, then `docker compose up --wait`.
name: contraray

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?run docker/make-secrets}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?run docker/make-secrets}

x-s3-client: &s3-client
  <<: *keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-contraray: &contraray
  image: contraray:cpu
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *contraray
  restart: unless-stopped
  shm_size: 4gb
  environment:
    <<: *s3-client
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run docker/make-secrets}
    MLFLOW_TRACKING_URI: http://mlflow:5000

x-patience: &patience
  interval: 5s
  start_period: 2m

services:
  postgres:
    image: postgres:15.18-bookworm
    user: postgres
    restart: unless-stopped
    command: [postgres]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run docker/make-secrets}
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]

  # SeaweedFS. Its other servers ask for no keys, so only the S3 gateway is on the network.
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    stop_grace_period: 1m
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=256
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.iam=false
      - -s3.port.iceberg=0
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      <<: *patience
      test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"]

  # It starts before the others that use the image, so it is the one to build it.
  buckets:
    <<: *contraray
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        for name in {"contraray", "mlflow"} - {b["Name"] for b in s3.list_buckets()["Buckets"]}:
            s3.create_bucket(Bucket=name)
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}

  mlflow:
    <<: *contraray
    restart: unless-stopped
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --allowed-hosts=mlflow:5000,127.0.0.1:5000,localhost:5000
      - --backend-store-uri=postgresql+psycopg2://postgres@postgres/postgres
      - --artifacts-destination=s3://mlflow
    environment:
      <<: *s3-client
      PGPASSWORD: ${POSTGRES_PASSWORD:?run docker/make-secrets}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    networks: [default, database]
    ports: ["127.0.0.1:5000:5000"]
    healthcheck:
      <<: *patience
      test: [CMD, wget, -qO-, "http://127.0.0.1:5000/health"]
    depends_on:
      postgres: {condition: service_healthy}
      buckets: {condition: service_completed_successfully}

  # It runs each job's driver, and no training.
  head:
    <<: *node
    command: [ray, start, --head, --block, --port=6379, --num-cpus=0, --dashboard-host=0.0.0.0]
    ports: ["127.0.0.1:8265:8265"]
    volumes: ["home:/home/contraray/.contraray"]
    healthcheck:
      <<: *patience
      test: [CMD, wget, -qO-, "http://127.0.0.1:8265/api/gcs_healthz"]
    depends_on:
      mlflow: {condition: service_healthy}

  # One CPU of each is kept for data tasks, so WORKER_CPUS must be at least 2.
  worker:
    <<: *node
    command: [ray, start, --block, "--address=head:6379", "--num-cpus=${WORKER_CPUS:-2}"]
    deploy:
      replicas: ${WORKERS:-2}
    healthcheck:
      <<: *patience
      test: [CMD, wget, -qO-, "http://127.0.0.1:52365/api/local_raylet_healthz"]
    depends_on:
      head: {condition: service_healthy}

networks:
  database:
    internal: true

volumes:
  home:
  postgres:
  s3:
