"""An MLflow pyfunc that carries the code it runs, so that it needs neither contraray nor Ray."""

import hashlib
import platform
import re
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import mlflow

_ALWAYS_NEEDED = ("mlflow", "numpy", "pandas", "pyarrow", "pydantic", "pyyaml", "safetensors")
_LEFT_OUT = ("cli", "cluster", "evaluation", "finetuning", "registry", "search", "workflows")


def save_pyfunc(
    scratch: Path, face: Path, artifacts: Mapping[str, Path], requirements: Iterable[str]
) -> Path:
    """`face` is the file that MLflow runs. The artifact `source` is a zip file for `sys.path`,
    named as the package in it is."""
    artifacts = {**artifacts, "source": _zipped_source(scratch)}
    needed = sorted({*_ALWAYS_NEEDED, *requirements})
    pins = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in needed]
    # Given `pip_requirements`, MLflow looks up pip's version, and warns in an environment of uv's.
    conda_dependencies = [f"python={platform.python_version()}", "pip", {"pip": pins}]
    mlflow.pyfunc.save_model(
        str(scratch / "model"),
        python_model=str(face),
        artifacts={k: str(v) for k, v in artifacts.items()},
        conda_env={
            "name": "mlflow-env",
            "channels": ["conda-forge"],
            "dependencies": conda_dependencies,
        },
    )
    return scratch / "model"


def _zipped_source(folder: Path) -> Path:
    """The package is named after its content, so that models of different releases, and an
    installed contraray, can share a process."""
    root = Path(__file__).parents[1]
    files = sorted(file.relative_to(root) for file in root.rglob("*.py"))
    texts = {f: (root / f).read_text("utf-8") for f in files if f.parts[0] not in _LEFT_OUT}
    package = f"contraray_{hashlib.sha256(''.join(texts.values()).encode()).hexdigest()[:12]}"
    with ZipFile(folder / f"{package}.zip", "w", ZIP_DEFLATED) as archive:
        for file, text in texts.items():
            renamed = re.sub(r"(?m)^( *from )contraray\b", rf"\1{package}", text)
            archive.writestr(f"{package}/{file.as_posix()}", renamed)
    return folder / f"{package}.zip"
