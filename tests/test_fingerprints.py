"""Releases up to 0.4.0 hashed Pillow's version into the fingerprint of images."""

import contextlib
import shutil

import pytest

import contraray
from contraray.modalities.image.reader import ImageReader
from contraray.training import loop
from support import TINY, command

pytestmark = pytest.mark.integration
SETTINGS = TINY | {"train.max_steps": 9, "train.checkpoint_seconds": 0, "cluster.device": "cpu"}


@contextlib.contextmanager
def use_pillow_12_fingerprints():
    settings = property(lambda reader: {"size": reader.size, "pillow": "12.1.1"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ImageReader, "settings", settings)
        yield


@pytest.fixture
def images_file(digits_file, tmp_path):
    """A path of its own gives the data a cache entry of its own."""
    return shutil.copy(digits_file, tmp_path)


def pretrain(images_file, name, **overrides):
    return contraray.pretrain(
        images_file, settings=SETTINGS | overrides, name=name, in_process=True
    )


def test_unfinished_run_resumes(images_file, monkeypatch):
    step_indices, backward = [], loop.backward

    def interrupt_once(model, batch, step, settings):
        step_indices.append(step.index)
        if len(step_indices) == 5:
            raise KeyboardInterrupt
        return backward(model, batch, step, settings)

    monkeypatch.setattr(loop, "backward", interrupt_once)
    with use_pillow_12_fingerprints(), pytest.raises(KeyboardInterrupt):
        pretrain(images_file, "pillow-resume")
    pretrain(images_file, "pillow-resume")
    assert step_indices == [*range(5), *range(4, 9)]


def test_finished_run_is_returned_and_defends_its_alias(images_file):
    with use_pillow_12_fingerprints():
        expected = pretrain(images_file, "pillow-champion")
    assert pretrain(images_file, "pillow-champion").run_id == expected.run_id
    notes = pretrain(images_file, "pillow-champion", **{"train.seed": 1}).notes
    assert [note for note in notes if "champion" in note and " against " in note]


def test_finished_search_is_returned_after_its_cache_is_cleared(images_file, tmp_path):
    storage = {"storage.uri": str(tmp_path / "storage")}
    call = {"settings": SETTINGS | storage | {"search.trials": 1}, "name": "pillow-search"}
    with use_pillow_12_fingerprints():
        expected = contraray.tune(images_file, **call, in_process=True)
    shutil.rmtree(tmp_path / "storage" / "cache")
    actual = contraray.tune(images_file, **call, in_process=True)
    assert (actual.search_id, actual.model_uri) == (expected.search_id, expected.model_uri)


def test_embedding_parts_resume(images_file, tmp_path):
    arguments = "embed", pretrain(images_file, "pillow-embed").model_uri, images_file
    with use_pillow_12_fingerprints():
        command(*arguments, "--output", tmp_path / "parts")
    assert command(*arguments, "--output", tmp_path / "parts")["rows"] == 600
