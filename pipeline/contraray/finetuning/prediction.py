"""Labels from a fine-tuned model. Its head is one linear map, and its settings name the outputs."""

import pyarrow as pa
import torch
from torch import Tensor

from contraray.errors import InputError
from contraray.model import Model
from contraray.reading.cells import LABEL_SEPARATOR


@torch.no_grad()
def outputs_of(model: Model, embeddings: Tensor) -> Tensor:
    return model.tower.head(embeddings.to(model.device)).cpu()


def check_predicts(model: Model, name: object) -> None:
    if not model.config.finetune.outputs:
        raise InputError(f"{name} has learned no labels. Make one that has: contraray finetune.")


def predictions(model: Model, embeddings: Tensor) -> pa.Table:
    """`prediction` and, for classes, its probability as `confidence`."""
    settings, outputs = model.config.finetune, outputs_of(model, embeddings)
    if settings.task == "quantity":
        return pa.table({"prediction": outputs[:, 0].numpy()})
    names = pa.array(settings.outputs)
    if settings.task == "tags":
        tags = (LABEL_SEPARATOR.join(names.filter(row).to_pylist()) for row in outputs.numpy() > 0)
        return pa.table({"prediction": pa.array(tags, pa.string())})
    confidence, classes = outputs.softmax(1).max(1)
    return pa.table({"prediction": names.take(classes.numpy()), "confidence": confidence.numpy()})
