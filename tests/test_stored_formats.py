"""What a version stored must open in every later one. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import contraray
from contraray.config.settings import Config
from contraray.contrast.contrastive import Contrastive
from contraray.contrast.pairings import two_views
from contraray.contrast.rows import Space
from contraray.data.embeddings import Stored, vectors_of
from contraray.registry.models import pull
from contraray.storage import Location
from contraray.towers import untrained_towers
from contraray.training.checkpoints import Checkpoints
from contraray.training.optimizers import Optimizer
from runs import pretrain
from support import command, encoded, noise_images, write

pytestmark = pytest.mark.integration

STORED = Path(__file__).with_name("stored") / "0.1"


@pytest.mark.parametrize("kind", ["grey", "colour"])
def test_an_encoder_gives_the_embeddings_that_it_gave(kind):
    saved = np.load(STORED / kind / "expected.npz")
    model = contraray.load(STORED / kind)
    np.testing.assert_allclose(model.embed(saved["images"]), saved["embeddings"], atol=1e-4)
    assert model.config.train.max_steps == 20


@pytest.mark.parametrize("kind", ["grey", "colour"])
@pytest.mark.parametrize("shape", [(9, 7), (8, 8, 3), (6, 30), (200, 200, 3)])
def test_an_array_of_images_embeds_as_the_list_of_them(kind, shape):
    model, images = contraray.load(STORED / kind), noise_images(4, *shape)[::-1]
    np.testing.assert_allclose(model.embed(images), model.embed(list(images)), atol=1e-5)


def test_an_array_of_rows_embeds_as_the_list_of_them_and_a_nan_is_named():
    folder = STORED.with_name("0.3") / "pulled"
    model, rows = contraray.load(folder / "model"), np.load(folder / "rows.npy")[::2].astype(float)
    np.testing.assert_array_equal(model.embed(rows), model.embed(rows.tolist()))
    rows[5, 1] = np.nan
    with pytest.raises(contraray.InputError, match="Item 5: its feature 1"):
        model.embed(rows)


def test_a_checkpoint_restores():
    config = Config(**json.loads((STORED / "grey" / "run.json").read_text())["resolved"])
    model = contraray.load(STORED / "grey")
    towers = untrained_towers(config, model.tower.modality.preprocessing)
    method = Contrastive(config, towers, two_views, Space(64, 4), 0)
    optimizer = Optimizer(method.parameter_groups(), config.train)
    checkpoint = Checkpoints(Location.of(STORED / "grey")).latest()
    checkpoint.restore(method, optimizer)
    torch.testing.assert_close(towers.state_dict(), model.towers.state_dict())
    assert checkpoint.progress.step == 20 and len(optimizer.state) == len([*towers.parameters()])


def test_a_later_format_is_refused(tmp_path):
    file = shutil.copytree(STORED / "grey", tmp_path / "model") / "encoder.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(contraray.InputError, match=r"format 99.*Upgrade"):
        contraray.load(file.parent)


@pytest.mark.parametrize("kind", ["graph", "node", "text", "vector", "pair", "transformer"])
def test_each_other_kind_of_encoder_gives_the_embeddings_that_it_gave(kind):
    folder = STORED.with_name("0.2") / kind
    saved = json.loads((folder / "expected.json").read_text("utf-8"))
    model = contraray.load(folder).side("right")
    np.testing.assert_allclose(model.embed(saved["items"]), saved["embeddings"], atol=1e-4)
    assert model.config.train.max_steps == 5


def test_a_pulled_folder_and_its_embeddings_open_beside_a_new_model(tmp_path):
    import mlflow.pyfunc

    folder = STORED.with_name("0.3") / "pulled"
    rows, stored = np.load(folder / "rows.npy"), Stored.at(Location.of(folder / "parts"))
    expected = np.concatenate(list(map(vectors_of, stored.tables())))
    new = pretrain(folder / "rows.npy", "beside-stored", encoder__options__width=3).model_uri
    pyfuncs = map(mlflow.pyfunc.load_model, [folder / "model", pull(new, tmp_path)[0]])
    old_answer, new_answer = [pyfunc.predict(rows) for pyfunc in list(pyfuncs)]
    for found in (old_answer, contraray.load(folder / "model").embed(rows)):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(new_answer, contraray.load(new).embed(rows), atol=1e-4)
    assert (
        len(command("search", folder / "model", "3", "--among", folder / "parts")["results"]) == 10
    )


def test_large_files_that_are_decoded_in_threads_keep_their_order_and_their_errors(tmp_path):
    model, images = contraray.load(STORED / "colour"), noise_images(6, 90, 100, 3)
    files = [write(tmp_path / f"{n}.png", encoded(image)) for n, image in enumerate(images)]
    np.testing.assert_allclose(model.embed(files), model.embed(list(images)), atol=1e-5)
    files[3].write_bytes(b"")
    with pytest.raises(contraray.InputError, match=r"3\.png: the file is empty"):
        model.embed(files)
