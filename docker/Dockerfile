# From the repository's top:
#   docker build -f docker/Dockerfile -t contraray:cpu .
#   docker build -f docker/Dockerfile -t contraray:cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu

# `make lock` copies the tag from .python-version.
FROM python:3.14-slim-trixie AS interpreter
ENV PIP_DISABLE_PIP_VERSION_CHECK=1

FROM interpreter AS constraints
# hadolint ignore=DL3013
RUN --mount=target=/source \
    pip install --no-cache-dir uv \
    && uv export --directory /source --frozen --no-hashes --no-emit-project --no-dev \
        --extra transformers --group server --output-file /constraints.txt --quiet

FROM interpreter AS base
ENV PIP_CONSTRAINT=/opt/constraints.txt
COPY --from=constraints /constraints.txt /opt/constraints.txt
# KubeRay's probes call wget, and train.compile needs a C++ compiler. Debian keeps only a package's
# latest build, so neither can be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

# TORCH_INDEX names an index of torch's CPU wheels, which leave out several GB of CUDA libraries.
FROM base AS cpu
ARG TORCH_INDEX=""
# hadolint ignore=DL3013
RUN if [ -n "$TORCH_INDEX" ]; then \
        pip install --no-cache-dir --no-deps --index-url "$TORCH_INDEX" torch torchvision ; \
    fi

# torch's wheels bring CUDA, cuDNN and NCCL, and the container runtime mounts the driver.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# hadolint ignore=DL3013
RUN pip install --no-cache-dir torch torchvision

# hadolint ignore=DL3006
FROM ${DEVICE}
# The MLflow server needs boto3 for S3, and psycopg2 for PostgreSQL.
# hadolint ignore=DL3013
RUN --mount=target=/source \
    pip install --no-cache-dir '/source[transformers]' boto3 psycopg2-binary

# With usage statistics off, a Ray head still posts one report, unless it has no address for it.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    RAY_ENABLE_UV_RUN_RUNTIME_ENV=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    MLFLOW_UV_AUTO_DETECT=false \
    HF_HUB_DISABLE_TELEMETRY=1 \
    HOME=/home/contraray
RUN useradd --uid 1000 --user-group --create-home --no-log-init contraray
USER 1000:1000
WORKDIR /home/contraray
# A head that finds no such file asks cloud metadata addresses where it runs.
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir .contraray
CMD ["contraray", "--help"]
