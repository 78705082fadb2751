"""The one way in: records of one kind, or pairs."""

from dataclasses import replace

from contraray.config.settings import Config
from contraray.data.shards import Shards
from contraray.evaluation.evidence import Evidence, evaluate_records
from contraray.evaluation.pair_evidence import evaluate_pairs
from contraray.model import Model


def evaluate(model: Model, shards: Shards, config: Config, tower: str | None = None) -> Evidence:
    is_of_pairs = shards.feed().sides == 2
    evidence = (
        evaluate_pairs(model, shards, config)
        if is_of_pairs
        else evaluate_records(model, shards, config, tower)
    )
    return replace(evidence, start_name="parent") if config.parents else evidence
