"""The pyfunc face of an encoder. MLflow copies this file into each model and runs it from there."""

import base64
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class Encoder(PythonModel):
    """Takes what `Model.embed` takes, or a table with one column of that.

    A string is a file's bytes in base64, as JSON carries them. It is never a path, so a served
    model can't be made to read files; in Python, pass a `pathlib.Path`.
    """

    _skip_type_hint_validation = True  # MLflow would ask for hints, and enforce them as a schema.

    def load_context(self, context: Any) -> None:
        # Last on the path, so that the model's own copy never hides an installed contraray.
        sys.path.append(context.artifacts["source"])
        from contraray.model import Model

        self.model = Model.load(Path(context.artifacts["encoder"]))

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        items = pd.DataFrame(model_input) if isinstance(model_input, dict) else model_input
        if isinstance(items, pd.DataFrame):
            if items.shape[1] > 1 and "image" not in items:
                raise ValueError(f'Pass one column, or name it "image". Got: {list(items)}')
            items = items["image"] if "image" in items else items.iloc[:, 0]
        if isinstance(items, str):
            items = [items]
        is_text = isinstance(items, np.ndarray) and items.dtype.kind in "OU"
        if is_text or isinstance(items, list | tuple | pd.Series):
            items = [_unwrapped(item) for item in items]
        return self.model.embed(items)


def _unwrapped(item: Any) -> Any:
    if not isinstance(item, str):
        return item
    try:
        return base64.b64decode("".join(item.split()), validate=True)
    except ValueError:
        raise ValueError(
            f"{item[:60]!r} is not base64. Pass a file as its bytes or as a pathlib.Path."
        ) from None


set_model(Encoder())
