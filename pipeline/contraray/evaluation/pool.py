"""The labelled records of some data, and which of them teach and which are scored."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contraray.config.finetune import Task
from contraray.config.settings import Config
from contraray.data.shards import SPLITS, Shards, Split
from contraray.errors import InputError
from contraray.evaluation.label_file import LabelFile
from contraray.evaluation.targets import Budget, Rows, Targets, has_label, task_of
from contraray.randomness import generator

_LISTED = ["order", "id", "label", "split", "content"]
_ROWS_AT_ONCE = 1024
_FEWEST_HELD_OUT = 20
_FEWEST_RECORDS = 5


@dataclass(frozen=True)
class Pool:
    targets: Targets
    contents: Rows
    """Hashes. Duplicates stay on one side of a split."""
    fixed: tuple[Rows, Rows] | None
    """The training and the test rows. Without them, each draw scores a fifth of its own."""
    seed: int
    scored: str = "test"

    @staticmethod
    def of(
        records: pa.Table, config: Config, task: Task | None, names: str, scored: str = "test"
    ) -> "Pool":
        """From their `label`, `content` and `split`."""
        if len(records) < _FEWEST_RECORDS:
            raise InputError(
                f"{names} has {len(records)} labelled record(s), and at least {_FEWEST_RECORDS} "
                "are needed. Pass --set data.label_column=NAME, or --labels FILE."
            )
        targets = Targets.of(records["label"].to_pylist(), task)
        if not targets.varies:
            raise InputError(f'Every label of {names} is "{records["label"][0]}".')
        splits = records["split"].fill_null("").to_numpy()
        train = np.flatnonzero(splits == ("train" if "train" in splits else ""))
        if "test" not in splits:
            scored = "validation"
        test = np.flatnonzero(splits == ("test" if "test" in splits else scored))
        if len(test) and len(train) < 2:
            raise InputError(f"{names} has {len(train)} labelled training record(s).")
        fixed = (train, test[: config.evaluation.max_test]) if len(test) else None
        return Pool(targets, records["content"].to_numpy(), fixed, config.data.seed, scored)

    def draw(self, budget: Budget, number: int) -> tuple[Rows, Rows]:
        """The rows whose labels may be learned from, and the rows to score."""
        train, test = self.fixed or self._fifth(number)
        return train[budget.rows(self.targets[train], self.seed, number)], test

    def _fifth(self, number: int) -> tuple[Rows, Rows]:
        distinct = generator(self.seed, "fifth", number).permutation(np.unique(self.contents))
        if len(distinct) < _FEWEST_RECORDS:
            raise InputError(f"Only {len(distinct)} of the labelled records differ.")
        is_scored = np.isin(self.contents, distinct[: len(distinct) // 5])
        return np.flatnonzero(~is_scored), np.flatnonzero(is_scored)

    @property
    def basis(self) -> str:
        if self.fixed:
            return f"{len(self.fixed[1]):,} {self.scored} records"
        return f"random fifths of {len(self.targets):,} records"


def judge_test(records: pa.Table) -> list[str]:
    """Notes on the labelled records of DATA and `--test`. Nothing is scored in its place."""
    learned, scored = (
        records["label"].filter(pc.equal(records["split"], split)).to_pylist()
        for split in ("train", "test")
    )
    if not scored:
        raise InputError(
            "--test has no labels. Its label column or class folders must be as DATA's, and a "
            "--labels file must list its ids too."
        )
    known = set(learned)
    new = [label for label in scored if label not in known]
    if not (learned and new) or task_of(learned + scored) != "classes":
        return []
    if len(new) == len(scored):
        raise InputError(
            f'No class of --test is in DATA. Its labels look like "{new[0]}", and DATA\'s like '
            f'"{learned[0]}".'
        )
    return [f'{len(new):,} test record(s) have a class that DATA lacks, such as "{new[0]}".']


@dataclass(frozen=True)
class Listing:
    """Some records of the shards, which are read only when they are asked for."""

    shards: Shards
    table: pa.Table
    """Their ids and labels, the split that they are `kept_in`, and their `position` there."""

    @staticmethod
    def of(
        shards: Shards, chosen: Callable[[pa.Table], pa.Table], most: Mapping[Split, int]
    ) -> "Listing":
        """Up to `most` of what is `chosen` from each split. Shards are shuffled, so it is fair."""
        found = []
        for split, room in most.items():
            start = 0
            for shard in shards.head(split, shards.count(split)):
                table = shard.select(_LISTED).append_column("kept_in", pa.repeat(split, len(shard)))
                table = table.append_column("position", pa.array(start + np.arange(len(shard))))
                table = chosen(table)[:room]
                # `take` copies the columns, so that the shard's pixels can be freed.
                found.append(table.take(np.arange(len(table))))
                start, room = start + len(shard), room - len(table)
                if not room:
                    break
        return Listing(shards, pa.concat_tables(found).combine_chunks())

    def records(self, rows: Rows) -> Iterator[pa.Table]:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            run = self.table.take(rows[start : start + _ROWS_AT_ONCE])
            splits, positions = run["kept_in"].to_numpy(), run["position"].to_numpy()
            own = {s: np.flatnonzero(splits == s) for s in SPLITS if s in splits}
            pieces = [
                blocks.take(places)
                for split, each in own.items()
                for blocks, places in [self.shards.blocks_holding(split, positions[each])]
            ]
            yield pa.concat_tables(pieces).take(np.concatenate(list(own.values())).argsort())

    def in_shards(self, other: Shards) -> "Listing":
        """The same records, as another model's reader prepared them."""
        orders = self.table["order"].combine_chunks()
        everything = {split: len(orders) for split in SPLITS}
        found = Listing.of(other, lambda t: t.filter(pc.is_in(t["order"], orders)), everything)
        places = pc.index_in(orders, found.table["order"].combine_chunks())
        if places.null_count:
            missing = self.table["id"].filter(places.is_null())[0]
            raise InputError(f'The models can\'t be compared: only one can read "{missing}".')
        return Listing(other, found.table.take(places))


def labelled(shards: Shards, config: Config, file: LabelFile | None) -> Listing:
    """Each record's `split` says what it is for. Too few held-out labels count as none."""

    def chosen(table: pa.Table) -> pa.Table:
        table = file.join(table) if file else table
        return table.filter(table["label"].is_valid())

    limits, manifest = config.evaluation, shards.manifest
    most = {"train": limits.max_train} | dict.fromkeys(SPLITS[1:3], limits.max_test)
    table = Listing.of(shards, chosen, most).table  # type: ignore[arg-type]
    table = table.filter(has_label(table))
    is_kept_apart = pc.not_equal(table["kept_in"], "train").to_numpy()
    if is_kept_apart.sum() >= (_FEWEST_HELD_OUT if manifest.held_out else 1):
        table = table.drop_columns("split").append_column("split", table["kept_in"])
    return Listing(shards, table)
