# For CPU nodes that have Ray but not contraray's dependencies. Each node installs them once.
# To spare them torch's CUDA libraries, add `--extra-index-url` with PyTorch's index of CPU wheels.
config:
  setup_timeout_seconds: 1800
pip:  # `make lock` writes this list from uv.lock.
  - duckdb==2.0.1
  - filelock==4.7.0
  - jieba==0.42.1
  - jinja2==3.1.6
  - joblib==1.6.0
  - matplotlib==3.11.2
  - mlflow==3.19.0
  - numpy==2.6.0
  - optuna==5.1.0
  - pandas==3.1.2
  - pillow==13.1.0
  - psutil==7.2.2
  - pyarrow==26.0.1
  - pydantic==2.14.4
  - python-calamine==0.12.0
  - pyyaml==6.0.5
  - ray[data,default,train,tune]==2.61.0
  - rich==15.0.0
  - safetensors==0.8.0
  - scikit-learn==1.10.0
  - scipy==1.18.1
  - threadpoolctl==3.8.0
  - torch==2.16.0
  - torch-geometric==2.8.1
  - torchvision==0.29.2
  - typer==0.37.1
