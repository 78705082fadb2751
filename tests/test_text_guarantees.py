"""Text and pairs give the same results on any number of ranks, interrupted or not."""

import json
from functools import partial

import pytest
import torch

from contraray import distributed
from contraray.method import Step
from contraray.storage import Location
from contraray.training.checkpoints import Checkpoints
from contraray.training.loop import backward, synchronised
from graphs import write_lines
from runs import first_batch, job_for
from support import Silent, as_flags, assert_identical, cli, on_ranks, state_of
from text_files import SMALL

pytestmark = pytest.mark.integration

CASES = {
    "bag": ("text", None, {"text.views.mask_words": 0.2}),
    "bag with a head": ("text", None, {"encoder.head": [8], "train.micro_batch": 8}),
    "bag with a queue": ("text", "moco", {"encoder.head": []}),
    "cpc": ("text", "cpc", {}),
    "simcse": ("text", "simcse", {"text.views.drop_words": 0.2}),
    "triplets": ("triplets", None, {}),
    "clip": ("pairs", "clip", {}),
}


def job_of(files, name, **more):
    data, recipe, settings = CASES[name]
    size = {"encoder.name": files["bert"]} if recipe == "simcse" else SMALL
    return job_for(files[data], recipe, **size | settings | more)


def every_gradient(files):
    found = {}
    for name in CASES:
        job = job_of(files, name)
        method, batch = job.method(), first_batch(job, distributed.rank(), distributed.world_size())
        totals, _ = backward(synchronised(method), batch, Step(3, 0.5), job.config.train)
        loss = float(totals[0] / totals[1].clamp(min=1))
        slopes = {k: p.grad.to_dense() for k, p in method.named_parameters() if p.grad is not None}
        found[name] = loss, slopes, *distributed.gather(batch.ids)
    return found


def test_three_ranks_hold_the_records_and_get_the_gradient_of_one(files, tmp_path):
    alone = every_gradient(files)
    assert [name for name, each in alone.items() if not any(g.any() for g in each[1].values())] == [
        "bag with a queue"
    ]
    for rank in on_ranks(3, partial(every_gradient, files), tmp_path):
        torch.testing.assert_close(rank, alone, rtol=2e-3, atol=2e-5)


@pytest.mark.parametrize("name", CASES)
def test_each_recipe_resumes_to_the_same_weights(files, name, tmp_path):
    job, states = job_of(files, name, train__max_steps=20), []
    for folder, stops in {"whole": [None], "cut": [10, None]}.items():
        own = type(job)(job.config, job.shards, Checkpoints(Location.of(tmp_path / folder)))
        for stop in stops:
            own.run(Silent(stop))
        states.append(own.checkpoints.latest().tensors)
    assert own.checkpoints.steps() == [10, 20]
    assert_identical(*states)


@pytest.mark.alone
@pytest.mark.parametrize("kind", ["text", "triplets"])
def test_two_ray_workers_repeat_their_weights_whatever_the_labels(kind, files, tmp_path):
    rows = [json.loads(line) | {"class": "x"} for line in files[kind].read_text().splitlines()]
    other = write_lines(
        tmp_path / "a.jsonl", [{k: v for k, v in r.items() if k != "label"} for r in rows]
    )
    settings = SMALL | {"train.max_steps": 20, "cluster.workers": 2, "cluster.device": "cpu"}
    states = []
    for data, views_in in ((files[kind], "tasks"), (other, "worker")):
        flags = as_flags(settings | {"cluster.views_in": views_in})
        done = cli("pretrain", data, "--name", f"ray-{kind}", "--json", *flags)
        assert done.returncode == 0, done.stderr
        states.append(state_of(json.loads(done.stdout)))
    assert_identical(*states)
