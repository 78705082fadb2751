"""The whole job in this process, with real MLflow, and what users do with its result."""

import base64
import json
import os
import re
import signal
import socket
import urllib.request
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import contraray
from contraray.config.loading import load_config
from contraray.environment import tracking_uri
from contraray.registry.store import connect
from contraray.workflows.embed import embed
from contraray.workflows.probe import probe
from support import (
    TINY,
    as_flags,
    assert_identical,
    by_hand,
    cli,
    encoded,
    noise_images,
    start,
    state_of,
    wait_for,
    write,
)

pytestmark = pytest.mark.integration


def pretrain(data, name, steps=4, recipe=None, **settings):
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    encoder = {"encoder.head": [16]} if "encoder.name" in settings else TINY
    settings = encoder | {"train.max_steps": steps, "train.batch_size": 64} | settings
    return contraray.pretrain(data, recipe=recipe, settings=settings, name=name, in_process=True)


def artifact(result, name, folder):
    return Path(connect().download_artifacts(result.run_id, name, str(folder)))


@pytest.fixture(scope="module")
def trained(digits_file):
    return pretrain(digits_file, "digits", 150, encoder__options__width=16)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Of many sizes, some large enough to be cached as JPEG; one grey, and one broken."""
    root = tmp_path_factory.mktemp("photos")
    for i in range(24):
        image = Image.fromarray(noise_images(1, 6, 6, 3, seed=i)[0]).resize(
            (90 + 13 * i, 300 - 7 * i)
        )
        label = ["<b>猫", "$x^$"][i % 2]
        write(
            root / label / f"{i:02}.jpg", encoded(image.convert("L") if i == 5 else image, "JPEG")
        )
    write(root / "<b>猫" / "<script>.jpg", b"broken")
    return root


@pytest.fixture(scope="module")
def photo_run(photos):
    return pretrain(photos, "photos", 12, image__size=144, data__holdout=0.25)


def test_training_learns_and_every_score_has_its_baselines(trained):
    metrics = trained.metrics
    scores = [
        "knn",
        "linear",
        "view_retrieval",
        "similarity_gap",
        "head_similarity_gap",
        "embedding_rank",
    ]
    assert metrics.keys() == {name + kind for name in scores for kind in ("", "_untrained", "_raw")}
    assert metrics["head_similarity_gap"] > 0.2 + max(
        metrics["head_similarity_gap_untrained"], metrics["head_similarity_gap_raw"]
    )
    assert metrics["knn"] > 0.8 and trained.health == "ok"
    assert (trained.steps, trained.samples) == (150, 150 * 64)


def test_mlflow_has_the_params_the_curves_and_the_resolved_config(trained, tmp_path):
    client = connect()
    run = client.get_run(trained.run_id)
    assert run.info.status == "FINISHED" and run.data.params["train.batch_size"] == "64"
    assert run.data.metrics["knn_raw"] == trained.metrics["knn_raw"]
    live = [
        "loss",
        "positive_similarity",
        "negative_similarity",
        "effective_rank",
        "samples_per_second",
        "data_wait_share",
    ]
    for name in live:
        assert [m.step for m in client.get_metric_history(trained.run_id, name)] == [
            1,
            *range(10, 151, 10),
        ]
    saved = load_config(artifact(trained, "config.yaml", tmp_path))
    assert saved.train.precision and saved.cluster.threads and saved.train.lr
    assert client.get_model_version("digits", "1").tags["embeddings"] == trained.embeddings


def test_the_report_is_one_file_in_which_users_text_stays_text(photo_run):
    page = Path(photo_run.report).read_text("utf-8")
    assert len(re.findall(r'src="data:image/png;base64,', page)) == page.count("src=") == 5
    assert "href" not in page and "<script" not in page and "<b>猫" not in page
    assert "&lt;b&gt;猫/&lt;script&gt;.jpg" in page and photo_run.skipped == 1


def test_every_way_of_embedding_raw_files_gives_the_checkpoints_embeddings(
    photos, photo_run, tmp_path
):
    files = sorted(photos.glob("*/??.jpg"), key=str)
    model = contraray.load("photos")
    expected = by_hand(photo_run.model_dump(), model, files)
    assert expected.std(0).mean() > 0.01

    mlflow.set_tracking_uri(tracking_uri())
    pyfunc = mlflow.pyfunc.load_model(photo_run.model_uri)
    embed("photos/1", photos, tmp_path / "out.parquet")
    tables = [
        pq.read_table(f)
        for f in (tmp_path / "out.parquet", artifact(photo_run, "embeddings.parquet", tmp_path))
    ]
    texts = [base64.b64encode(file.read_bytes()).decode() for file in files]
    ways = [
        model.embed(files),
        np.concatenate([model.embed(str(file)) for file in files]),
        model.embed([file.read_bytes() for file in files[:5]] + files[5:]),
        pyfunc.predict(files),
        pyfunc.predict(pd.DataFrame({"image": texts})),
        *(np.array(table["embedding"].to_pylist()) for table in tables),
    ]
    for found in ways:
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
    for table in tables:
        assert table["id"].to_pylist() == [str(file.relative_to(photos)) for file in files]
        assert table["label"].to_pylist() == [file.parent.name for file in files]
    with pytest.raises(ValueError, match="not base64"):
        pyfunc.predict([str(files[0])])


def test_arrays_and_images_embed_alike(trained, digits):
    model, images = contraray.load(trained.model_uri), digits[0][:7]
    expected = model.embed(images)
    forms = [
        images / 255,
        images.reshape(7, 64),
        torch.tensor(images)[:, None],
        list(map(Image.fromarray, images)),
    ]
    for form in forms:
        np.testing.assert_allclose(model.embed(form), expected, atol=1e-4)
    np.testing.assert_allclose(model.embed(images[0]), expected[:1], atol=1e-4)
    assert model.embed([]).shape == (0, expected.shape[1])
    with pytest.raises(contraray.InputError, match="Item 1: the file is empty"):
        model.embed([images[0], b""])


def test_the_same_command_returns_the_same_run_and_any_change_makes_a_version(digits_file):
    first = pretrain(digits_file, "again")
    assert pretrain(digits_file, "again") == first
    other = pretrain(digits_file, "again", train__seed=1)
    assert other.model_uri == "models:/again/2" and other.final_loss != first.final_loss
    connect().delete_model_version("again", "2")
    assert pretrain(digits_file, "again", train__seed=1).run_id != other.run_id


def test_a_run_says_when_its_steps_cut_its_epochs_short(digits_file, capsys):
    pretrain(digits_file, "capped", 2, train__epochs=50)
    assert re.search(r"ends it after 0\.\d+ of its 50 epochs", capsys.readouterr().err)


def test_labels_and_test_records_never_reach_the_weights(digits, tmp_path):
    images, labels = digits
    results = []
    for name, shift in [("true", 0), ("false", 100)]:
        arrays = {
            "x_train": images[:200],
            "y_train": labels[shift : shift + 200][:: -1 if shift else 1],
        }
        np.savez(
            file := tmp_path / f"{name}.npz",
            **arrays,
            x_test=images[200 + shift : 300 + shift],
            y_test=labels[200:300],
        )
        results.append(pretrain(file, name, recipe="moco"))
    assert_identical(*(state_of(result.model_dump()) for result in results))
    assert results[0].metrics["knn_raw"] > 0.7 > results[1].metrics["knn_raw"]


def test_a_collapsed_run_says_so_and_does_not_take_over_the_name(digits_file):
    healthy = pretrain(digits_file, "health", 30)
    collapsed = pretrain(digits_file, "health", encoder__name="support:Constant")
    assert (healthy.health, collapsed.health) == ("ok", "collapsed")
    assert re.search(r"collapsed.*effective rank 1\.0.*guessing", collapsed.notes[0])
    assert "did not beat raw pixels" in " ".join(collapsed.notes).replace(
        "the untrained encoder or ", ""
    )
    assert contraray.load("health").config.encoder.name == "small-cnn"
    assert contraray.load("health/2").config.encoder.name == "support:Constant"


def test_a_diverged_run_says_so_and_registers_nothing(digits_file):
    with pytest.raises(contraray.DivergedError, match="step 7"):
        pretrain(digits_file, "diverged", 20, encoder__name="support:Exploding")
    client = connect()
    (run,) = client.search_runs(
        [client.get_experiment_by_name("contraray").experiment_id], "run_name = 'diverged'"
    )
    assert (run.info.status, run.data.tags["health"]) == ("FAILED", "diverged")
    with pytest.raises(contraray.InputError, match="no model"):
        contraray.load("diverged")


def test_a_failed_publish_is_finished_by_running_again(digits_file, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("contraray.workflows.publish.evaluate", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pretrain(digits_file, "twice")
    assert pretrain(digits_file, "twice").model_uri == "models:/twice/1"


@pytest.mark.parametrize("kind", ["curriculum", "debias"])
def test_selection_is_logged_and_an_early_stop_is_reported(digits_file, kind):
    stuck = {
        "train__lr": 1e-9,
        "train__patience": 1,
        "train__check_steps": 20,
        "train__min_gain": 0.5,
    }
    result = pretrain(
        digits_file, kind, 60, "instdisc", objective__kind="infonce", selection__kind=kind, **stuck
    )
    logged = connect().get_run(result.run_id).data.metrics
    assert {"hardness", "pacing" if kind == "curriculum" else "cluster_share/11"} <= logged.keys()
    assert result.stopped_early and "stopped early, at step 40" in Path(result.report).read_text(
        "utf-8"
    )


@pytest.mark.parametrize("count", [2, 5, 40])
def test_a_few_unlabelled_images_are_enough(tmp_path, count):
    np.save(tmp_path / "few.npy", noise_images(count, 8, 8))
    result = pretrain(tmp_path / "few.npy", f"few-{count}", 2)
    assert "knn" not in result.metrics and any("No probe" in note for note in result.notes)


def test_one_image_is_not(tmp_path):
    with pytest.raises(contraray.InputError, match="1 training record"):
        pretrain(
            write(tmp_path / "one.png", encoded(noise_images(1, 8, 8)[0])), "one", data__holdout=0
        )


def test_probe_repeats_the_runs_scores_and_takes_a_test_set(trained, digits, digits_file, tmp_path):
    assert probe("digits", digits_file, in_process=True).metrics == trained.metrics
    np.savez(tmp_path / "more.npz", x=digits[0][1000:1100], y=digits[1][1000:1100])
    scores = probe("digits", digits_file, tmp_path / "more.npz", in_process=True)
    assert scores.table[0][0] == "on 100 test records" and scores.metrics["knn"] > 0.7


def test_each_command_prints_one_json_object(trained, digits_file, tmp_path):
    def answer(*arguments):
        done = cli(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    fresh = as_flags({"data.seed": 9, "train.epochs": 2})
    plan = answer("pretrain", digits_file, "--dry-run", *fresh)
    done = answer("prepare", digits_file, "--in-process", *fresh)
    assert (plan["cache"]["prepared"], plan["config"]["train"]["max_steps"]) == (False, 5)
    assert plan["cache"]["bytes"] == pytest.approx(done["bytes"], rel=0.1)
    assert sum(done["records"].values()) == 600
    assert answer("embed", "digits", digits_file, "--output", tmp_path / "e.parquet")["rows"] == 600
    assert answer("probe", "digits", digits_file)["metrics"]["knn"] == trained.metrics["knn"]
    assert (
        Image.open(answer("preview", digits_file, "--output", tmp_path / "p.png")["output"]).height
        == 8 * 68
    )
    assert {"image", "simclr", "moco", "instdisc"} <= answer("recipes").keys()
    missing = cli("embed", "digit", digits_file, "--output", tmp_path / "e.parquet", "--json")
    assert (
        missing.returncode == 2 and 'Did you mean "digits"' in json.loads(missing.stdout)["error"]
    )


def test_ui_serves_the_store(trained):
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]

    def models():
        try:
            with urllib.request.urlopen(
                f"http://127.0.0.1:{port}/api/2.0/mlflow/registered-models/search"
            ) as reply:
                return json.load(reply)["registered_models"]
        except OSError:
            return None

    with start("ui", "--port", port) as server:
        try:
            assert "digits" in [model["name"] for model in wait_for(models)]
        finally:
            os.killpg(server.pid, signal.SIGTERM)
