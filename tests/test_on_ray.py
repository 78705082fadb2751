"""The command line on real Ray workers."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import uuid

import numpy as np
import pytest
import torch

import contraray
from commands import PATIENCE
from contraray.environment import PRIVATE_DEFAULTS
from contraray.machine import cores
from contraray.registry.store import connect
from runs import job_for
from support import (
    ISOLATED,
    TINY,
    as_flags,
    assert_identical,
    by_hand,
    can_isolate,
    cli,
    encoded,
    needs_isolation,
    processes_with,
    start,
    state_of,
    wait_for,
    write,
)
from undisturbed import TWO_WORKERS, states_on_two_ranks, weights

pytestmark = pytest.mark.alone
needs_two_cores = pytest.mark.skipif(cores() < 2, reason="two workers need two cores")
ON_CPU = {"cluster.device": "cpu"}
MARK = "CONTRARAY_TEST_MARK"


def pretrain(data, name, settings, *flags, **options):
    done = cli(
        "pretrain", data, "--name", name, "--json", *as_flags(ON_CPU | settings), *flags, **options
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"stderr": done.stderr}


def in_process(data, name, settings, recipe=None):
    return contraray.pretrain(
        data, recipe=recipe, settings=ON_CPU | settings, name=name, in_process=True
    ).model_dump()


def assert_nothing_is_left(mark):
    wait_for(lambda: not processes_with(MARK, mark), seconds=2)


def test_one_ray_worker_gives_the_weights_of_in_process(digits, tmp_path, home):
    for i, image in enumerate(digits[0][:1500]):  # Two parts, so Ray Data prepares them.
        write(tmp_path / f"{i}.png", encoded(image))
    settings = TINY | {
        "train.max_steps": 40,
        "cluster.workers": 1,
        "image.size": 24,
        "image.views.blur": 0.5,
    }
    mark = uuid.uuid4().hex
    on_ray = pretrain(
        tmp_path, "on-ray", settings | {"cluster.views_in": "tasks"}, env={MARK: mark}
    )
    assert_nothing_is_left(mark)
    here = in_process(tmp_path, "here", settings | {"storage.uri": str(home / "other")})
    assert_identical(state_of(on_ray), state_of(here))
    assert on_ray["metrics"] == pytest.approx(here["metrics"])
    expected = ("Using the recipe", "Preparing", "Records:", "Training", "Step ", "Evaluating")
    assert [line for line in on_ray["stderr"].splitlines() if not line.startswith(expected)] == []


@needs_two_cores
def test_two_workers_end_in_the_same_weights_after_ctrl_c(digits, digits_file, home, tmp_path):
    """With a queue, a key encoder and a curriculum in the checkpoint. The undisturbed run has
    other labels, so equal weights also show that no label reached them."""
    np.savez(
        relabelled := tmp_path / "other.npz", images=digits[0][:600], labels=np.arange(600) % 7
    )
    settings = (
        TINY
        | ON_CPU
        | {"train.max_steps": 300, "cluster.workers": 2, "selection.kind": "curriculum"}
    )
    settings |= {"negatives.kind": "queue", "negatives.size": 100, "train.checkpoint_seconds": 0.2}
    settings |= {"cluster.threads": 1}
    calm = job_for(relabelled, **settings | {"cluster.workers": 1, "train.precision": None})
    (whole,), mark = states_on_two_ranks(tmp_path, calm), uuid.uuid4().hex

    process = start("pretrain", digits_file, "--name", "cut", *as_flags(settings), env={MARK: mark})
    wait_for(lambda: list(home.glob("runs/cut/1/checkpoints/step-*")), PATIENCE)
    assert len(processes_with(MARK, mark)) > 3
    os.killpg(process.pid, signal.SIGINT)
    assert "Saved step" in process.communicate(timeout=PATIENCE)[1] and process.returncode == 130
    assert_nothing_is_left(mark)

    resumed = pretrain(digits_file, "cut", settings)
    assert 0 < int(re.search(r"Resuming from step (\d+)", resumed["stderr"])[1]) < 300
    assert_identical(whole, weights(state_of(resumed)))
    assert resumed["model_uri"] == "models:/cut/1"
    assert resumed["metrics"]["knn_raw"] > 0.8
    model, images = contraray.load("cut"), digits[0][1000:1020]
    np.testing.assert_allclose(model.embed(images), by_hand(resumed, model, images), atol=1e-4)
    logged = connect().get_metric_history(resumed["run_id"], "lr")
    assert [metric.step for metric in logged] == [1, *range(10, 301, 10)]


THREE_STEPS = {
    "encoder.name": "support:Mlp",
    "encoder.head": [8],
    "train.batch_size": 70,
    "train.lanes": 5,
    "train.max_steps": 3,
    "train.optimizer": "sgd",
    "train.precision": "fp32",
    "train.clip": 1e9,
}


@pytest.fixture(scope="module")
def two_workers(digits_file, tmp_path_factory):
    """Traced in a network of its own, so that a call to the outside would reach nobody."""
    trace = tmp_path_factory.mktemp("traced") / "trace"
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", str(trace)]
    tracer += ["-e", "trace=connect,bind,sendto,sendmsg"]
    defaults = ["env", *(f"-u{name}" for name in (*PRIVATE_DEFAULTS, "PYTEST_CURRENT_TEST", "CI"))]
    before = [*ISOLATED, *defaults, *tracer] if can_isolate() else []
    return pretrain(digits_file, "two", THREE_STEPS | TWO_WORKERS, before=before) | {"trace": trace}


@needs_two_cores
def test_two_workers_take_the_steps_of_one_process(two_workers, digits_file):
    """SGD's momentum buffer is a sum of gradients, so it shows any wrong scale."""
    two, one = two_workers, in_process(digits_file, "alone", THREE_STEPS)
    assert any("momentum_buffer" in name for name in state_of(one))
    torch.testing.assert_close(state_of(two), state_of(one), rtol=1e-3, atol=1e-5)
    assert two["final_loss"] == pytest.approx(one["final_loss"], rel=1e-5)


def test_ctrl_c_while_ray_starts_leaves_no_process(digits_file):
    mark = uuid.uuid4().hex
    process = start("pretrain", digits_file, "--name", "early", env={MARK: mark})
    wait_for(lambda: len(processes_with(MARK, mark)) > 1)
    for _ in range(2):
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    said = process.communicate(timeout=PATIENCE)[1]
    assert "Traceback" not in said and "Step" not in said and process.returncode == 130
    assert_nothing_is_left(mark)


def test_divergence_on_a_worker_reaches_the_user_in_plain_words(digits_file):
    done = cli("pretrain", digits_file, "--name", "nan", "--set", "encoder.name=support:Exploding")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "error: Training diverged: the loss is not finite at step 7" in done.stderr


STALLED_STREAM = """
import pathlib, sys, time
from contraray.cluster import connection, data
data._BLOCK_BYTES, data._PREFETCH_BYTES = 4 << 20, 16 << 20
rounds = []
class Counted(data._Rest):
    def on_execution_step(self, executor):
        rounds.append(1)
        super().on_execution_step(executor)
data._Rest = Counted
with connection.embedded(2, pathlib.Path(sys.argv[1])):
    stream = data.stream(lambda task: (bytes([task]) * 2**20 for _ in range(20)), range(4), 1)
    first, start, before = next(stream), time.monotonic(), len(rounds)
    time.sleep(2)
    rate = (len(rounds) - before) / (time.monotonic() - start)
    assert [piece[0] for piece in [first, *stream]] == sorted(list(range(4)) * 20)
print(rate)
"""


def test_a_stream_that_is_far_ahead_rests_and_keeps_its_order(tmp_path):
    """Left alone, Ray Data's scheduler goes round thousands of times a second."""
    rate = subprocess.check_output([sys.executable, "-c", STALLED_STREAM, tmp_path / "log"])
    assert 0 < float(rate) < 200


@needs_two_cores
@needs_isolation
def test_embedded_ray_reaches_for_nothing_beyond_loopback(two_workers):
    calls = re.findall(
        r'(\w+)\(\d+, .*?port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"',
        two_workers["trace"].read_text(),
    )
    assert {"bind", "connect"} <= {call for call, _, _ in calls}
    outside = {
        each
        for each in calls
        if not re.fullmatch(r"(::ffff:)?127\.0\.0\.1|::1", each[2]) or each[1] == "53"
    }
    assert outside == set()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_worker_learns(digits_file):
    result = pretrain(digits_file, "gpu", {"cluster.device": "cuda", "train.max_steps": 100})
    assert result["health"] == "ok" and result["metrics"]["knn"] > 0.8
