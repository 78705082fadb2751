"""A model beside labelled data: what `probe` and `finetune` both begin with."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from contraray.config.finetune import Task
from contraray.config.loading import Overrides, override, pairs_of
from contraray.config.settings import Config
from contraray.data.packing import with_split
from contraray.data.prepare import cached
from contraray.data.shards import Shards
from contraray.errors import InputError
from contraray.evaluation.label_file import LabelFile
from contraray.evaluation.pool import Listing, Pool, judge_test, labelled
from contraray.model import Model
from contraray.reading.columns import usual_column
from contraray.reading.sources import Source, names_of
from contraray.storage import Location
from contraray.workflows.load import reading_for
from contraray.workflows.prepare import Data, open_sources, prepared
from contraray.workflows.runtime import open_runtime

Labels = str | os.PathLike[str] | None

_BYTES_WORTH_RAY = 64 << 20
_NO_PARENT = {
    f"{section}.start_{what}": None
    for section in ("encoder", "pair.encoder")
    for what in ("from", "hash")
}


@dataclass(frozen=True)
class Opened:
    """The data as one model reads it."""

    config: Config
    sources: Sequence[Source]
    shards: Shards
    file: LabelFile | None
    warnings: list[str]
    """What any score of this data must be read with."""

    @property
    def names(self) -> str:
        return names_of(self.sources)

    @cached_property
    def listing(self) -> Listing:
        listing = labelled(self.shards, self.config, self.file)
        if self.file and not len(listing.table):
            split = next(each for each, rows in self.shards.manifest.rows.items() if any(rows))
            raise self.file.unjoined(self.names, next(iter(self.shards.head(split, 1)))["id"][0])
        return listing

    def pool(self, task: Task | None) -> Pool:
        scored = (
            "held-out" if self.shards.manifest.held_out and self.shards.count("test") else "test"
        )
        return Pool.of(self.listing.table, self.config, task, self.names, scored)

    @property
    def notes(self) -> list[str]:
        limits, splits = self.config.evaluation, self.listing.table["kept_in"].to_numpy()
        if (splits == "train").sum() == limits.max_train < self.shards.count("train"):
            return [f"Only {limits.max_train:,} training labels count: see evaluation.max_train."]
        saw_all = all((splits == s).sum() < limits.max_test for s in ("validation", "test"))
        return self.file.notes if self.file and saw_all else []


def open_labelled(
    model: Model,
    data: Data,
    test: Data | None,
    labels: Labels,
    overrides: Overrides,
    in_process: bool,
    as_pairs: bool = False,
) -> Opened:
    """With a file of `labels`, `data.label_column` names a column of that file."""
    asked = pairs_of(overrides)
    column = asked.pop("data.label_column", None) if labels else None
    config, reader = reading_for(model, data, asked, as_pairs)
    # Or DATA would lose some records to its own test, and a graph with no labels some edges.
    if test is not None or (labels and reader.trains_on_every_split):
        asked = {"data.holdout": 0} | asked
        config, reader = reading_for(model, data, asked, as_pairs)
    sources = open_sources(data, config, reader)
    if test is not None:
        if reader.trains_on_every_split:
            raise InputError("One graph takes no --test. Give its nodes a column named split.")
        sources = [with_split(source, "train") for source in sources]
        own, its_reader = reading_for(model, test, asked, as_pairs)
        how = [(own.data.model_dump_json(), None, None)]  # The cache's key has only DATA's columns.
        for source in open_sources(test, own, its_reader):
            sources.append(with_split(replace(source, stamps=source.stamps + how), "test"))
    file = None
    if labels:
        reading = config.data.model_copy(update={"label_column": column})
        file = LabelFile(Location.of(labels), reading, [source.name for source in sources])
    size = sum(size or 0 for source in sources for _, size, _ in source.stamps)
    is_light = size < _BYTES_WORTH_RAY or cached(sources, config, reader) is not None
    with open_runtime(in_process or is_light) as runtime:
        shards = prepared(sources, config, runtime, reader)
    opened = Opened(override(config, _NO_PARENT), sources, shards, file, [])
    features = [name.partition("=")[0] for name in model.tower.modality.columns]
    if label := usual_column(features, [config.data.label_column or ""]):
        opened.warnings.append(f'The label "{label}" is a feature too, so the scores mean little.')
    if test is not None and not as_pairs:
        opened.warnings.extend(judge_test(opened.listing.table))
    return opened
