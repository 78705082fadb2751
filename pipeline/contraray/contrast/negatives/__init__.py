"""Where an anchor's candidates come from: the global batch, a queue or a bank."""

from torch import nn

from contraray.config.contrast import Negatives
from contraray.contrast.negatives.bank import Bank
from contraray.contrast.negatives.batch import GlobalBatch
from contraray.contrast.negatives.queue import Queue
from contraray.contrast.rows import Space

Source = GlobalBatch | Queue | Bank


def build_negatives(settings: Negatives, towers: nn.ModuleDict, space: Space, seed: int) -> Source:
    if settings.kind == "queue":
        return Queue(settings, towers, space)
    if settings.kind == "bank":
        return Bank(settings, space, seed)
    return GlobalBatch(settings)
