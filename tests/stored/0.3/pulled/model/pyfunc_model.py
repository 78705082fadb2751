"""The pyfunc face of an encoder. MLflow copies this file into each model and runs it from there."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class Encoder(PythonModel):
    """Takes what `Model.embed` takes, or a table of that.

    A string is never a path, so a served model can't be made to read files. In Python, pass a
    `pathlib.Path`.
    """

    _skip_type_hint_validation = True  # MLflow would ask for hints, and enforce them as a schema.

    def load_context(self, context: Any) -> None:
        sys.path.append(source := context.artifacts["source"])
        own = import_module(f"{Path(source).stem}.model")
        self.model = own.Model.load(Path(context.artifacts["encoder"]))

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        return self.model.predict(model_input)


set_model(Encoder())
