"""One run, killed twenty times."""

import random
import time
from collections import Counter

import numpy as np
import pytest

import contraray
from commands import Command, is_alive
from contraray.workflows.result import Result
from gated import Gates
from runs import job_for, published
from support import as_flags, assert_identical, encoded, state_of, wait_for, workers_of, write
from undisturbed import SHORT, TWO_WORKERS, assert_logged_once, states_on_two_ranks, weights

RECORDS, STEPS = 12_000, 200


class Victim:
    """A command that is run again after each kill."""

    def __init__(self, home, *words):
        self.home, self.words, self.run, self.phases = home, words, None, Counter()

    def running(self):
        self.run = self.run or Command(*self.words)
        return self.run

    def has(self, pattern):
        return len(list(self.home.glob(pattern)))

    def phase(self):
        if self.has(f"runs/*/1/checkpoints/step-*{STEPS}.*"):
            return "publishing"
        if "\nStep " in self.run.said or workers_of(self.run.process):
            return "training"
        preparing = self.has("cache/*/scratch/*") and not self.has("cache/*/manifest.json")
        return "prepare" if preparing else "start-up"

    def kill(self, whom, cue, seconds):
        run = self.running()
        run.wait_for(cue)
        time.sleep(seconds)
        phase, started = self.phase(), run.descendants()
        self.phases[phase] += 1
        print(f"Killed {whom} during {phase}, {seconds:.2f} s after its cue")
        if whom == "a worker":
            losses = run.said.count("Workers were lost")
            workers_of(run.process)[-1].kill()
            run.wait_for(lambda: run.said.count("Workers were lost") > losses)
            return
        run.kill(alone=whom == "the driver")
        wait_for(lambda: not any(map(is_alive, started)), 300)
        self.run = None


@pytest.mark.parametrize("seed", [0])
def test_twenty_kills_lose_nothing_and_register_one_version(seed, digits, tmp_path, monkeypatch):
    draw, data, home = random.Random(seed), tmp_path / "data", tmp_path / "home"
    for number in range(RECORDS):
        image = np.roll(digits[0][number % 1500], number // 1500)
        write(data / f"{number}.png", encoded(image))
    monkeypatch.setenv("CONTRARAY_HOME", str(home))  # So that MLflow's tables are yet to be made.
    stops = sorted(draw.sample(range(5, STEPS - 15, 15), 5))
    gates = Gates(tmp_path / "gates", *stops, *(stop + 14 for stop in stops))
    settings = SHORT | {"train.max_steps": STEPS, "train.checkpoint_seconds": 0.05}
    flags = ["--recipe", "moco", "--json", *as_flags(settings | TWO_WORKERS | gates.settings)]
    victim = Victim(home, "pretrain", data, "--name", "hardy", *flags)

    def says(text):
        return lambda: text in victim.run.said

    def has(pattern, more_than=0):
        return lambda: victim.has(pattern) > more_than

    def anyone():
        return draw.choice(["the driver", "everything"])

    for cue in (lambda: True, says("Preparing"), says("Preparing")):
        victim.kill(anyone(), cue, draw.uniform(0, 3))
    for _ in range(4):
        more = has("cache/*/scratch/*.json", victim.has("cache/*/scratch/*.json"))
        victim.kill(anyone(), lambda more=more: more() or says("Records")(), draw.uniform(0, 0.1))
    for cue, most in ((says("Training"), 3), (has(".*.tmp"), 1), (says("Training"), 10)):
        victim.kill(anyone(), cue, draw.uniform(0, most))
    for stop, whom in zip(
        stops, draw.sample(["a worker"] * 2 + [anyone() for _ in "abc"], 5), strict=True
    ):
        victim.running().wait_for(lambda stop=stop: len(gates.networks_at(stop)) >= 2)
        gates.open(stop)
        victim.kill(whom, lambda: True, draw.uniform(0, 0.15))
        gates.open(stop + 14)
    for cue in (
        has(f"runs/*/1/checkpoints/step-*{STEPS}.*"),
        has("artifacts/*/artifacts/model"),
        says("Evaluating"),
        has("reports/*.html"),
        has("runs/*/1/result.json"),
    ):
        victim.kill(anyone(), cue, draw.uniform(0, 0.05))
    assert victim.phases.total() == 20 and len(victim.phases) == 4, victim.phases

    result = victim.running().end()
    assert result["model_uri"] == "models:/hardy/1" and result["skipped"] == 0
    assert_logged_once(result, STEPS)
    assert len(published(Result(**result), tmp_path)) == RECORDS
    assert contraray.load("hardy").embed(digits[0][:3]).shape == (3, 24)
    assert [folder.name for folder in home.glob("runs/hardy/*")] == ["1"]
    calm = job_for(data, "moco", **settings | {"storage.uri": str(tmp_path / "calm")})
    assert_identical(weights(state_of(result)), *states_on_two_ranks(tmp_path, calm))
