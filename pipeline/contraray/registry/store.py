"""The MLflow store: `MLFLOW_TRACKING_URI` if it is set, else SQLite in the home folder."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

from filelock import FileLock
from mlflow import MlflowClient, MlflowException
from requests import RequestException
from sqlalchemy.exc import DBAPIError

from contraray.environment import embedded_store, home, tracking_uri
from contraray.errors import InputError, hide_credentials
from contraray.storage import Location

OUTAGES = (MlflowException, RequestException, DBAPIError)

# It logs the traceback of each database error that it also raises.
logging.getLogger("mlflow.store.db.utils").addFilter(lambda record: not record.exc_info)


def described(error: Exception) -> str:
    """Its first line. MLflow's errors quote the server's URI, so they lose their credentials."""
    hide_credentials(error)
    return str(error).partition("\n")[0][:300]


@contextlib.contextmanager
def reaching() -> Iterator[None]:
    """For work that can't go on without the store."""
    try:
        yield
    except OUTAGES as error:
        raise InputError(
            f"MLflow can't be reached: {described(error)}\nCheck MLFLOW_TRACKING_URI."
        ) from error


def check_store() -> None:
    with reaching():
        connect().search_experiments(max_results=1)


def registry_uri() -> str:
    return os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri()


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """Two runs may want to create the same tables, experiment or model at once."""
    with FileLock(home() / "locks" / "mlflow"):
        yield


def connect() -> MlflowClient:
    """A client of its own, so that the caller's MLflow settings and active run stay as they are."""
    with exclusive():
        if tracking_uri() == embedded_store() and not (home() / "mlflow.db").exists():
            _create(Location.of(home() / "mlflow.db"))
        return MlflowClient(tracking_uri(), registry_uri())


def _create(database: Location) -> None:
    """MLflow makes its tables in many transactions, and can't open a store that has only some."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with database.drafting() as draft:
        SqlAlchemyStore(f"sqlite:///{draft}", (home() / "artifacts").as_uri()).engine.dispose()


def experiment_id(client: MlflowClient, name: str) -> str:
    with exclusive():
        if experiment := client.get_experiment_by_name(name):
            if experiment.lifecycle_stage != "active":
                client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id
        # Left to itself, a store with no server would keep artifacts in the working folder.
        has_server = tracking_uri().startswith(("http", "databricks"))
        return client.create_experiment(
            name, None if has_server else (home() / "artifacts").as_uri()
        )


def ui_command(port: int) -> tuple[list[str], dict[str, str]]:
    """And its variables. The store is one, since any user can read a process's arguments."""
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)),
        *("--workers", "1", "--no-serve-artifacts"),
        *("--default-artifact-root", (home() / "artifacts").as_uri()),
    ]
    return command, {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
