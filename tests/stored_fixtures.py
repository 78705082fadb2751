"""Access to the fixtures that release 0.4.0 wrote. See `stored/0.4/write_fixtures.py`."""

import contextlib
import json
import shutil
import sqlite3
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

FIXTURE_DIRECTORY = Path(__file__).with_name("stored") / "0.4"
ORIGINAL_HOME = "/home/user/.contraray"
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def read_json(file):
    return json.loads(file.read_text("utf-8"))


def assert_embeddings_match(model, towers):
    """Check that each of `model`'s towers maps its stored `items` to its stored `embeddings`."""
    for side, tower in towers.items():
        items = tower["items"]
        if isinstance(items, dict) and "pixels" in items:
            items = np.array(items["pixels"], np.uint8)
        embeddings = model.side(side).embed(items)
        np.testing.assert_allclose(embeddings, tower["embeddings"], **TOLERANCE, err_msg=side)


@contextlib.contextmanager
def install_user_encoders(directory):
    """Make `user_encoders` importable from a copy in `directory`, where its bytecode then goes."""
    shutil.copy(FIXTURE_DIRECTORY / "user_encoders.py", directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        try:
            yield
        finally:
            sys.modules.pop("user_encoders", None)


def extract_home(directory):
    """Extract `.contraray`, `data` and `outputs` into `directory`, and return the home's path.

    The MLflow store and the run results contain absolute paths. Replacing their prefix is the only
    change to what 0.4.0 wrote.
    """
    with tarfile.open(FIXTURE_DIRECTORY / "home.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    home = directory.resolve() / ".contraray"
    for file in home.glob("runs/*/*/result.json"):
        file.write_text(file.read_text("utf-8").replace(ORIGINAL_HOME, str(home)), "utf-8")
    with contextlib.closing(sqlite3.connect(home / "mlflow.db")) as database, database:
        for table, column in [
            ("experiments", "artifact_location"),
            ("runs", "artifact_uri"),
            ("model_versions", "source"),
            ("model_versions", "storage_location"),
        ]:
            statement = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            database.execute(statement, (f"file://{ORIGINAL_HOME}", home.as_uri()))
    return home
