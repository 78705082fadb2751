"""What makes training quick on a GPU, as far as that can be checked without one."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from contraray.data.resident import Resident
from contraray.method import Step, sparse_tables
from contraray.storage import Location
from contraray.training import loop
from contraray.training.checkpoints import Checkpoints
from contraray.training.sparse_rows import RowAdagrad
from graphs import communities, molecules
from runs import job_for
from support import TINY, Silent, assert_identical, encoded, noise_images, write
from texts import tiny_transformer, titles, translations

META = torch.device("meta")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number in range(70):
        write(
            folder / f"{number}.png",
            encoded(noise_images(1, 12, 12 + number % 9, 3, seed=number)[0]),
        )
    return folder


@pytest.mark.parametrize(("rank", "world"), [(0, 1), (1, 3)])
def test_resident_records_give_the_streams_batches(photos, rank, world):
    job = job_for(photos, **TINY | {"train.batch_size": 12, "cluster.views_in": "worker"})
    stream, cpu = job.stream(rank, world), torch.device("cpu")
    sources = stream, Resident.of(stream, cpu, 1 << 20)
    for pair in zip(*(source.batches(range(3, 12)) for source in sources), strict=True):
        first, second = (stream.deliver(batch, cpu).to_bytes() for batch in pair)
        assert first == second
    assert Resident.of(stream, cpu, 10_000) is None


def test_only_records_of_one_row_each_are_resident():
    job = job_for([f"w{n} w{n + 1} w{n % 3}" for n in range(40)], encoder__options__width=4)
    assert Resident.of(job.stream(0, 1), torch.device("cpu"), 1 << 30) is None


class NoWaiting(TorchFunctionMode):
    """A meta tensor raises if it is read. This also refuses the copies that would block."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        found = function(*arguments, **(options := options or {}))
        copies = function in (torch.tensor, torch.Tensor.new_tensor) or (
            function is torch.Tensor.to and arguments[0].is_cpu and not options.get("non_blocking")
        )
        assert not (copies and found.is_meta), f"{function.__name__} waits for the device"
        return found


def take_steps_on_meta(job, batches, method=None):
    stream, method = job.stream(0, 1), (method or job.method()).to(META)
    tables = RowAdagrad([{"params": list(sparse_tables(method).values())}], 1)
    with NoWaiting(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # Meta has none.
        patch.setattr(torch, "is_autocast_enabled", lambda *_: False)
        for index, batch in enumerate(batches):
            step = Step(index, 0.5)
            method.zero_grad()
            totals, _ = loop.backward(method, stream.deliver(batch, META), step, job.config.train)
            tables.step()
            method.after_step(step)
    assert totals.is_meta and all(each.grad.is_meta for each in method.towers.parameters())


@pytest.mark.parametrize("recipe", ["simclr", "moco", "instdisc"])
def test_an_image_step_never_waits_for_the_device(photos, recipe):
    views = {"image.views.noise": 0.1, "image.views.rotation": 5, "image.views.blur": 0.5}
    job = job_for(photos, recipe, **TINY | views | {"cluster.views_in": "worker"})
    stream = job.stream(0, 1)
    resident = Resident.of(stream, META, 1 << 20)
    take_steps_on_meta(job, [*resident.batches(range(2)), *stream.batches(range(2, 3))])


ROWS = np.random.default_rng(0).normal(size=(50, 5))
TEXTS = [row["text"] for row in titles(60)]


@pytest.mark.parametrize(
    ("make", "recipe", "settings"),
    [
        *((partial(molecules, 40), each, {}) for each in ("graph", "graphcl", "cuco")),
        *((communities, each, {}) for each in ("node", "grace", "gca", "dgi")),
        (partial(communities, words=True), "grace", {}),
        (communities, "grace", {"node.fanout": 3}),
        (TEXTS.copy, "text", {}),
        (TEXTS.copy, "text", {"train.micro_batch": 16}),
        (TEXTS.copy, "cpc", {}),
        (partial(translations, 60), "clip", {}),
        (partial(np.reshape, np.tile(ROWS, 4), (50, 4, 5)), "cpc", {"modality": "vector"}),
        (ROWS.copy, "vector", {}),
        (ROWS.copy, "vector", {"objective.learn_temperature": True}),
        (ROWS.copy, "vector", {"objective.kind": "triplet"}),
    ],
)
def test_nor_does_a_step_on_other_data(make, recipe, settings):
    job = job_for(make(), recipe, cluster__views_in="worker", **settings)
    take_steps_on_meta(job, job.stream(0, 1).batches(range(2)))


def test_nor_does_a_transformers(tmp_path):
    job = job_for(TEXTS, "simcse", encoder__name=tiny_transformer(tmp_path))
    take_steps_on_meta(job, job.stream(0, 1).batches(range(2)))


def test_nor_does_debiasing_once_it_has_its_clusters():
    job = job_for(ROWS, "vector", selection__kind="debias", cluster__views_in="worker")
    method, stream = job.method(), job.stream(0, 1)
    (batch,) = stream.batches(range(1))
    method(stream.deliver(batch, torch.device("cpu")), step := Step(0, 0.5))
    method.after_step(step)
    assert method.selection.started
    take_steps_on_meta(job, stream.batches(range(1, 3)), method)


def test_figures_that_are_read_late_give_the_same_run_and_name_the_step_that_diverged(
    digits_file, tmp_path, monkeypatch
):
    def run(name, **settings):
        job = job_for(digits_file, train__max_steps=25, train__checkpoint_seconds=0, **settings)
        job = replace(job, checkpoints=Checkpoints(Location.of(tmp_path / name)))
        job.run(Silent())
        return job.checkpoints.latest()

    at_once = run("at once", **TINY)
    monkeypatch.setattr(loop, "READ_AT_EVERY_STEP", ())
    late = run("late", **TINY)
    assert_identical(at_once.tensors, late.tensors)
    np.testing.assert_equal(*([row["loss"] for row in x.progress.history] for x in (at_once, late)))
    with pytest.raises(loop.DivergedError, match=r"at step 7\. .*step-00000001"):
        run("diverged", encoder__name="support:Exploding")
