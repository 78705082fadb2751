"""The pyfunc face of a re-ranker. MLflow copies this file into each model and runs it there."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class Reranker(PythonModel):
    """Takes its candidates' ids, or a table of new ones with vectors, and gives them best first."""

    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        sys.path.append(source := context.artifacts["source"])
        storage, stored, self.ranking = (
            import_module(f"{Path(source).stem}.{name}")
            for name in ("storage", "preference.stored", "preference.ranking")
        )
        self.profile, _ = stored.read(storage.Location.of(context.artifacts["reranker"]))

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        return pd.DataFrame(self.ranking.ranking_of(self.profile, model_input).rows, dtype=object)


set_model(Reranker())
