"""`predict`: labels for new records, from a fine-tuned model."""

import itertools
import os
from typing import Any

import pyarrow as pa
import torch

from contraray.config.loading import Overrides
from contraray.data.embeddings import vectors_of, write_tables
from contraray.data.packing import list_parts
from contraray.errors import InputError
from contraray.finetuning.prediction import check_predicts, predictions
from contraray.row_files import AS_TEXT, write_rows
from contraray.storage import scratch_folder
from contraray.workflows.embedding_parts import PartEmbedder
from contraray.workflows.inference import Inference
from contraray.workflows.load import Named, load
from contraray.workflows.prepare import Data

FORMAT = 1


def predict(model: Named, items: Any) -> list[Any]:
    """A class, tags such as `a|b`, or a number for each of the items that `Model.embed` takes."""
    opened, _ = load(model)
    check_predicts(opened, model)
    return predictions(opened, torch.from_numpy(opened.embed(items)))["prediction"].to_pylist()


def predict_into(
    model: str, data: Data, output: str | os.PathLike[str], settings: Overrides = ()
) -> dict[str, Any]:
    """Each record's `id`, `prediction`, `confidence` and `label`, in the input's order."""
    opened, uri = load(model)
    check_predicts(opened, model)
    run = Inference.of(opened, data, output, settings)
    if not (as_text := run.target.name.lower().endswith(AS_TEXT)):
        run.check_is_parquet()
    if run.target.exists() and not run.target.info().is_file:
        raise InputError(f"{run.target} is a folder. --output names a file.")

    def predicted(embedded: pa.Table) -> pa.Table:
        found = predictions(opened, torch.tensor(vectors_of(embedded)))
        return found.add_column(0, "id", embedded["id"]).append_column("label", embedded["label"])

    with scratch_folder() as folder:
        job = PartEmbedder(run.reader, opened.origin(uri), folder)
        tables = map(predicted, run.tables(job, list_parts(run.sources, folder)))
        if as_text:
            write_rows(output, (row for table in tables for row in table.to_pylist()))
        else:
            about = {"contraray.format": str(FORMAT), "contraray.model": uri}
            schema = (first := next(tables)).schema.with_metadata(about)
            write_tables(run.target, schema, itertools.chain([first], tables))
    return run.summary(uri)
