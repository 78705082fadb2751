import os
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_digits

from contraray.environment import set_private_defaults

set_private_defaults()
# A shell starts a background job with Ctrl-C ignored, and the tests' commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # Importing lightly would call its maker's server.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One home for the whole run, since making MLflow's tables takes seconds."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTRARAY_HOME", str(folder))
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        yield folder


@pytest.fixture(autouse=True)
def own_tracking_uri():
    """`mlflow.set_tracking_uri` also sets this variable, which would reach later tests."""
    before = os.environ.get("MLFLOW_TRACKING_URI")
    yield
    if before is None:
        os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(scope="session")
def digits():
    data = load_digits()
    return np.rint(data.images * 255 / 16).astype(np.uint8), data.target


@pytest.fixture(scope="session")
def digits_file(digits, tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "digits.npz"
    np.savez(file, images=digits[0][:600], labels=digits[1][:600])
    return file


@pytest.fixture(scope="module")
def files(tmp_path_factory, digits):
    from text_files import write_files

    return write_files(tmp_path_factory.mktemp("texts"), digits)
