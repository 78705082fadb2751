"""An encoder that changed under its name is never taken for the one that was trained."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch

import contraray
from contraray.workflows import publish
from texts import tiny_transformer, titles

pytestmark = pytest.mark.integration

ROWS = np.random.default_rng(0).normal(size=(60, 4))
CODE = """
import torch

class Net(torch.nn.Linear):
    def __init__(self, features):
        super().__init__(features, {width})
"""


@pytest.fixture
def edit(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def to(width):
        (tmp_path / "edited.py").write_text(CODE.format(width=width))
        sys.modules.pop("edited", None)

    return to


def train(name, how=contraray.pretrain, data=ROWS, encoder="edited:Net", **options):
    settings = {"encoder.name": encoder, "train.max_steps": 2, "search.trials": 1}
    return how(data, settings=settings, name=name, in_process=True, **options)


@pytest.mark.parametrize("how", [contraray.pretrain, contraray.tune])
def test_an_edited_class_is_trained_again(edit, how):
    edit(5)
    first = train(name := f"edited-{how.__name__}", how)
    assert train(name, how).model_uri == first.model_uri
    edit(12)
    assert contraray.load(train(name, how).model_uri).embed(ROWS).shape == (60, 12)
    with pytest.raises(contraray.InputError, match="don't fit edited:Net, whose code must have"):
        contraray.load(first.model_uri)


def test_an_edit_bars_resuming_until_it_is_undone(edit, monkeypatch):
    edit(5)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(publish, "register", lambda *_: 1 / 0)
        train("half-edited")
    edit(12)
    with pytest.raises(contraray.InputError, match="the encoder edited:Net changed"):
        train("half-edited")
    assert "half-edited/2/" in train("half-edited", fresh=True).checkpoint
    edit(5)
    assert "half-edited/1/" in train("half-edited").checkpoint


def test_other_weights_in_a_folder_are_trained_from(tmp_path):
    options = {"data": [row["text"] for row in titles(40)], "encoder": tiny_transformer(tmp_path)}
    first = train("new-weights", **options)
    (file := tmp_path / "model.safetensors").touch()
    assert train("new-weights", **options) == first
    doubled = {name: 2 * value for name, value in safetensors.torch.load_file(file).items()}
    safetensors.torch.save_file(doubled, file, {"format": "pt"})
    assert train("new-weights", **options).final_loss != first.final_loss


def test_in_a_script_only_the_class_counts(tmp_path):
    def digest(width, rest):
        ending = "from contraray.workflows.encoder_files import _digest as of\n"
        ending += f"print(of('__main__:Net'))  # {rest}\n"
        (script := tmp_path / "script.py").write_text(CODE.format(width=width) + ending)
        return subprocess.check_output([sys.executable, script])

    assert digest(5, "a") == digest(5, "b") != digest(6, "b")
