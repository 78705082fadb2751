"""Every record of some data through an encoder: what `embed` and `predict` share."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from contraray.config.loading import Overrides, pairs_of
from contraray.config.settings import Config
from contraray.data.packing import Skipped, check_skipped
from contraray.errors import InputError
from contraray.modalities.protocols import Reader
from contraray.model import Model
from contraray.reading.sources import Part, Source, names_of, refuse_to_overwrite
from contraray.storage import Location
from contraray.workflows.console import say
from contraray.workflows.embedding_parts import PartEmbedder
from contraray.workflows.load import reading_for
from contraray.workflows.prepare import Data, open_sources

_PARQUET = (".parquet", ".parq", ".pq")


@dataclass
class Inference:
    model: Model
    config: Config
    reader: Reader
    sources: Sequence[Source]
    target: Location
    rows: int = 0
    skipped: int = 0

    @staticmethod
    def of(
        model: Model, data: Data, output: str | os.PathLike[str], overrides: Overrides
    ) -> "Inference":
        config, reader = reading_for(model, data, pairs_of(overrides) | {"data.holdout": 0})
        sources, target = open_sources(data, config, reader), Location.of(output)
        refuse_to_overwrite(target, (stamp for source in sources for stamp in source.stamps))
        return Inference(model, config, reader, sources, target)

    def check_is_parquet(self) -> None:
        if not self.target.name.lower().endswith(_PARQUET):
            raise InputError(f"{self.target} would hold Parquet, so end its name in .parquet.")

    def tables(self, job: PartEmbedder, parts: Sequence[Part]) -> Iterator[pa.Table]:
        """It raises before it ends, so that a refused file never replaces an earlier one."""
        embedder, rows = self.model.embedder(job.shared), 0
        skipped: Skipped = []
        for number, part in enumerate(parts):
            for table in job.tables(embedder, number, part, skipped):
                rows += len(table)
                yield table
        self.account(rows, skipped)

    def account(self, rows: int, skipped: Skipped) -> None:
        check_skipped(names_of(self.sources), rows, skipped, self.config.data.max_bad_share)
        for bad in skipped:
            say(f"Skipped {bad['id']}: {bad['reason']}")
        self.rows, self.skipped = rows, len(skipped)

    def summary(self, uri: str) -> dict[str, object]:
        counts = {"rows": self.rows, "skipped": self.skipped}
        return {"model_uri": uri, "output": str(self.target), **counts}
