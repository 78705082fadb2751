"""Copy versions from uv.lock and .python-version into the files that can't read them."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def render_files(root: Path) -> dict[Path, str]:
    """Return the up-to-date text of each file under `root` that names a version."""
    packages = tomllib.loads((root / "uv.lock").read_text())["package"]
    versions = {package["name"]: package.get("version") for package in packages}
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    pins = ""
    for requirement in map(Requirement, project["dependencies"]):
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        pins += f"  - {requirement.name}{extras}=={versions[requirement.name]}\n"
    python_version = (root / ".python-version").read_text().strip()
    substitutions = [
        ("jobs/runtime-env-?pu.yaml", r"^(pip:.*\n)(?:  - .*\n)*", pins),
        ("jobs/rayjob-*.yaml", r'^( *rayVersion: ")[^"]*', versions["ray"]),
        ("docker/Dockerfile", r"^(FROM python:)[\d.]+", python_version),
    ]
    return {
        path: re.sub(pattern, rf"\g<1>{value}", path.read_text(), flags=re.MULTILINE)
        for file_pattern, pattern, value in substitutions
        for path in root.glob(file_pattern)
    }


if __name__ == "__main__":
    for path, text in render_files(ROOT).items():
        path.write_text(text)
