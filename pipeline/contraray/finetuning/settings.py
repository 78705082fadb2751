"""The settings of a fine-tuning run: the model's encoder, and nothing else of its pretraining."""

from typing import Any

from contraray.config.finetune import Finetune
from contraray.config.loading import RECIPES, fill_length, flatten, override
from contraray.config.settings import Cluster, Config, Train
from contraray.config.yaml_text import read_yaml
from contraray.evaluation.targets import Targets
from contraray.machine import Machine
from contraray.model import Model
from contraray.training.resolve import fit_to_data, fit_to_machines

_EPOCHS = 10


def defaults_for(kind: str) -> dict[str, Any]:
    """Plain views and the usual training, changed by `configs/finetune/KIND.yaml`."""
    sections = {"train": Train(), "cluster": Cluster(), "finetune": Finetune()}
    sections[f"{kind}.views"] = getattr(Config(), kind).views
    recipe = read_yaml(RECIPES / "finetune" / f"{kind}.yaml")
    return flatten({name: each.model_dump() for name, each in sections.items()}) | flatten(recipe)


def resolved(config: Config, source: Model, targets: Targets) -> Config:
    """For training on these labels, on this machine."""
    count = len(targets)
    outputs = {"finetune.task": targets.task, "finetune.outputs": targets.names or ["value"]}
    batch_size = min(config.train.batch_size, count)
    own = {"train.batch_size": batch_size, "encoder.head": [targets.width]}
    config = override(config, outputs | own)
    config = fill_length(config, max(config.finetune.steps, _EPOCHS * count // batch_size))
    config = source.tower.modality.settle(config, count)
    return fit_to_data(fit_to_machines(config, [Machine.local()], in_process=True), count)
