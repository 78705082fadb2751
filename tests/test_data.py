"""The plan, the shards and the stream."""

import contextlib
import os
import sys

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from contraray.batch import Batch
from contraray.config.loading import load_config
from contraray.data import packing, prepare
from contraray.data.plan import Plan
from contraray.data.stream import Stream
from contraray.errors import InputError
from contraray.modalities import reader_for
from contraray.reading import arrays
from contraray.reading.sources import Source
from contraray.training.resolve import fit_to_data
from support import encoded, noise_images, shards_of, write


@st.composite
def plans(draw):
    records = draw(st.integers(1, 400))
    batch = draw(st.integers(1, min(records, 50)))
    return Plan(
        records,
        batch,
        draw(st.integers(1, batch)),
        draw(st.integers(1, 20)),
        draw(st.integers(0, 5)),
    )


@given(plans(), st.integers(1, 8))
def test_a_step_holds_the_same_records_and_keys_at_any_worker_count(plan, world):
    ranks = [(rank, min(world, plan.lanes)) for rank in range(min(world, plan.lanes))]
    assert np.array_equal(
        np.hstack([plan.positions(range(9), *r) for r in ranks]), plan.positions(range(9))
    )
    assert np.array_equal(np.hstack([plan.keys(3, *r) for r in ranks]), plan.keys(3))


@given(plans(), st.integers(0, 40))
def test_any_step_is_found_without_the_earlier_ones(plan, step):
    assert np.array_equal(
        plan.positions(range(step, step + 2)), plan.positions(range(step + 2))[step:]
    )


@given(plans())
def test_an_epoch_uses_every_record(plan):
    steps = range(-(-plan.records // plan.batch_size))
    assert set(plan.positions(steps).flat) == set(range(plan.records))
    assert [step for task in plan.tasks(steps) for step in task] == list(steps)


def test_epochs_and_seeds_differ_and_a_far_step_is_within_reach():
    first, second = np.split(Plan(6400, 64, 8, 16, 0).positions(range(200)), 2)
    assert (
        np.array_equal(np.sort(first, None), np.sort(second, None))
        and (first == second).mean() < 0.05
    )
    assert (first == Plan(6400, 64, 8, 16, 1).positions(range(100))).mean() < 0.05
    assert len(set(Plan(10**8, 4096, 64, 64, 0).positions(range(10**9, 10**9 + 1)).flat)) == 4096


def saved(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


def everything(shards, split):
    return pa.concat_tables(shards.head(split, 10**9)).to_pydict()


def stream(shards, rank=0, world=1, **settings):
    config = load_config(None, {f"train.{name}": value for name, value in settings.items()})
    return Stream(shards, fit_to_data(config, shards.count("train")), rank, world)


@pytest.fixture(scope="module")
def class_sorted(tmp_path_factory):
    arrays = {"images": noise_images(20_000, 28, 28), "labels": np.arange(10).repeat(2000)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepare, "BYTES_PER_SHARD", 3 << 20)
        patch.setattr(packing, "_BYTES_PER_TABLE", 2 << 20)
        return shards_of(
            saved(tmp_path_factory.mktemp("sorted"), **arrays), data__holdout=0
        ), arrays


def test_the_shuffle_across_many_shards_loses_and_changes_nothing(class_sorted):
    shards, arrays = class_sorted
    found = everything(shards, "train")
    rows = [int(name.rpartition(":")[2]) for name in found["id"]]
    assert len(shards.manifest.rows["train"]) > 4 and sorted(rows) == list(range(20_000))
    assert found["pixels"] == [arrays["images"][row].tobytes() for row in rows]


@pytest.mark.parametrize("world", [1, 8])
def test_class_sorted_input_gives_mixed_batches(class_sorted, world):
    labels = np.array(everything(class_sorted[0], "train")["label"], dtype=int)
    for batch in stream(class_sorted[0], 0, world).batches(range(20)):
        assert np.bincount(labels[batch.ids]).max() < (0.2 if world == 1 else 0.45) * len(batch.ids)


@pytest.mark.skipif(sys.platform != "linux", reason="counts bytes through /proc")
@pytest.mark.parametrize("world", [1, 8])
@pytest.mark.parametrize("batch_size", [256, 1000])
def test_an_epoch_reads_little_more_than_the_shards(class_sorted, world, batch_size):
    shards, steps = class_sorted[0], range(-(-20_000 // batch_size))
    size = sum(info.size for info in shards.folder.entries())
    next(stream(shards).batches(steps))  # So that no import is counted.
    before = psutil.Process().io_counters().read_chars
    for rank in range(world):
        assert len(list(stream(shards, rank, world, batch_size=batch_size).batches(steps))) == len(
            steps
        )
    assert 0.95 * size < psutil.Process().io_counters().read_chars - before <= 1.5 * size


def test_a_batch_holds_its_records_and_survives_the_wire(class_sorted):
    shards = class_sorted[0]
    off = load_config(None, {"image.views": {"crop": 1, "jitter": 0, "rotation": 0}})
    (batch,) = Stream(shards, fit_to_data(off, 20_000), 1, 3).batches(range(100, 101))
    batch, pixels = Batch.from_bytes(batch.to_bytes()), everything(shards, "train")["pixels"]
    assert [view.numpy().tobytes() for view in batch.views[1]["pixels"]] == [
        pixels[i] for i in batch.ids
    ]


def test_views_are_the_same_at_any_worker_count(class_sorted):
    def views(*rank):
        return next(stream(class_sorted[0], *rank).batches(range(5, 6))).views[0]["pixels"].int()

    assert (torch.cat([views(0, 2), views(1, 2)]) - views(0, 1)).abs().max() <= 1


def test_labels_become_groups_only_when_the_user_asks(digits_file):
    asked = shards_of(digits_file, objective__kind="supervised", data__group_column="label")
    batches = (next(stream(each).batches(range(1))) for each in (asked, shards_of(digits_file)))
    by_label, alone = batches
    labels = np.array(everything(asked, "train")["label"])[by_label.ids]
    assert np.array_equal(by_label.groups[:, None] == by_label.groups, labels[:, None] == labels)
    assert torch.equal(alone.groups, alone.contents[:, 0])


@pytest.mark.parametrize("column", ["label", "product"])
def test_groups_that_the_data_does_not_have_are_refused(tmp_path, column):
    file = saved(tmp_path, images=noise_images(5, 8, 8))
    with pytest.raises(InputError, match=r"no labels|not a table"):
        shards_of(file, objective__kind="supervised", data__group_column=column)


def test_a_sources_own_test_split_is_kept_out_of_training(tmp_path):
    images = noise_images(30, 8, 8)
    shards = shards_of(saved(tmp_path, x_train=images[:20], x_test=images[20:]))
    assert set(everything(shards, "test")["pixels"]) == {image.tobytes() for image in images[20:]}
    assert (shards.count("train"), shards.manifest.held_out) == (20, False)


def test_an_unlabelled_test_split_leaves_scoring_to_a_held_out_part(tmp_path):
    images = noise_images(220, 8, 8)
    shards = shards_of(
        saved(tmp_path, x_train=images[:200], y_train=np.arange(200) % 2, x_test=images[200:])
    )
    assert (shards.manifest.scored_on, shards.count("test")) == ("validation", 20)
    assert shards.count("validation") > 0


def test_the_held_out_part_is_seeded_and_keeps_duplicates_together(tmp_path):
    file = saved(tmp_path, images=noise_images(500, 8, 8).repeat(2, 0))
    first, other = shards_of(file), shards_of(file, data__seed=1)
    held = set(everything(first, "test")["pixels"])
    assert 30 < len(held) < 70 and not held & set(everything(first, "train")["pixels"])
    assert held != set(everything(other, "test")["pixels"])


def test_statistics_come_from_the_training_records(tmp_path):
    train = noise_images(50, 10, 10, 3) // np.uint8([1, 2, 4])
    found = shards_of(
        saved(tmp_path, x_train=train, x_test=np.zeros_like(train))
    ).manifest.preprocessing
    assert (found["size"], found["channels"]) == (10, 3)
    np.testing.assert_allclose(found["mean"], train.mean((0, 1, 2)), atol=1e-3)
    np.testing.assert_allclose(found["deviation"], train.std((0, 1, 2)), atol=1e-3)


@pytest.mark.parametrize("through_table", [False, True])
def test_a_changed_file_is_never_served_from_the_cache(tmp_path, through_table):
    old, new = noise_images(2, 8, 8)
    file = write(tmp_path / "a.png", encoded(old, "BMP"))
    data = write(tmp_path / "list.csv", b"path\na.png") if through_table else tmp_path
    assert (
        shards_of(data, data__holdout=0).folder
        == shards_of(data, data__holdout=0, train__seed=5).folder
    )
    write(file, encoded(new, "BMP"))
    os.utime(file, ns=(0, 1))
    assert everything(shards_of(data, data__holdout=0), "train")["pixels"] == [new.tobytes()]


def test_an_interrupted_prepare_goes_on_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_BYTES_PER_PART", 640)
    np.save(tmp_path / "a.npy", noise_images(50, 8, 8))
    config, asked = load_config(), []
    sources = reader_for(config).open([str(tmp_path / "a.npy")])

    def interrupted(tasks):
        prepare.run_here(tasks[:3])
        raise KeyboardInterrupt

    def counted(tasks):
        asked.append(len(tasks))
        prepare.run_here(tasks)

    with pytest.raises(KeyboardInterrupt):
        prepare.prepare(sources, config, interrupted)
    shards = prepare.prepare(sources, config, counted)
    prepare.prepare(sources, config, counted)
    assert asked == [2, 1] and shards.count("train") + shards.count("test") == 50
    assert [file.name for file in tmp_path.iterdir()] == ["a.npy"]


def test_the_key_that_stored_runs_know_their_data_by_stays():
    sources = [Source("图", [("/a.csv", 7, 9), ("/b", None, None)], list), Source("b", [], list)]
    assert (
        prepare.fingerprint(sources, load_config(None, {"modality": "vector"}))
        == "d22a09eaf62a155d"
    )


@pytest.mark.parametrize("is_whole", [True, False])
def test_what_earlier_rules_read_is_read_again_under_the_same_key(is_whole, tmp_path, monkeypatch):
    file = saved(tmp_path, images=noise_images(9, 8, 8))
    config = load_config(None, {"data.holdout": 0})
    sources, items = reader_for(config).open([str(file)]), arrays._items

    def interrupted(tasks):
        prepare.run_here(tasks)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(prepare, "READING", 1)
        patch.setattr(arrays, "_items", lambda *args: list(items(*args))[:5])
        prepare.prepare(sources, config, prepare.run_here if is_whole else interrupted)
    assert prepare.cached(sources, config) is None
    shards = prepare.prepare(sources, config)
    assert shards.count("train") == 9 and shards.folder.name == prepare.fingerprint(sources, config)


def test_a_task_on_tiny_data_is_long_enough_to_repay_its_start():
    plan = Plan(records=160, batch_size=160, lanes=64, block_rows=2, seed=0)
    assert len(plan.tasks(range(1000))[0]) > 100
