"""Opening a checkpoint or a model's folder never runs code from it."""

import json
import pickle
from pathlib import Path
from unittest import mock

import pytest

import contraray
from contraray.errors import InputError
from contraray.model import Model
from contraray.storage import Location
from contraray.towers import untrained_towers
from contraray.training.checkpoints import Checkpoints
from runs import job_for
from texts import tiny_transformer, titles


@pytest.fixture
def ran(tmp_path):
    """The file that foreign code makes."""
    yield tmp_path / "ran"
    assert not (tmp_path / "ran").exists()


def saved(folder, data, change, **settings):
    job = job_for(data, **settings)
    towers = untrained_towers(job.config, job.shards.manifest.preprocessing)
    Model(towers, job.config.model_dump(mode="json")).save(folder)
    described = json.loads((folder / "encoder.json").read_text())
    change(*described["towers"].values())
    (folder / "encoder.json").write_text(json.dumps(described))
    return folder


def test_a_pickle_in_a_checkpoints_place_is_not_opened(tmp_path, ran):
    class Touching:
        def __reduce__(self):
            return Path.touch, (ran,)

    checkpoints = Checkpoints(Location.of(tmp_path))
    checkpoints.file(1).write(pickle.dumps(Touching()))
    with pytest.raises(InputError, match="damaged"):
        checkpoints.latest()


@pytest.mark.parametrize(
    ("working_in", "module"),
    [("pulled/model", "theirs"), ("pulled", "model.theirs"), (".", "pulled.model.theirs")],
)
def test_a_class_in_the_folder_is_not_imported(
    working_in, module, digits_file, tmp_path, ran, monkeypatch
):
    folder = saved(
        tmp_path / "pulled/model",
        digits_file,
        lambda tower: tower["encoder"].update(name=f"{module}:Net"),
    )
    (folder / "theirs.py").write_text(f"open({str(ran)!r}, 'w')")
    monkeypatch.chdir(tmp_path / working_in)
    with pytest.raises(InputError, match="no code in a model is run"):
        contraray.load(folder)


def test_a_hugging_face_config_can_name_neither_code_nor_kernels(tmp_path, ran):
    folder = tmp_path / "model"
    foreign = {"auto_map": {"AutoModel": "theirs.Net"}, "_name_or_path": str(folder)}

    def opened(**config):
        saved(
            folder,
            titles(60),
            lambda tower: tower["preprocessing"]["tokeniser"]["config"].update(foreign | config),
            encoder__name=tiny_transformer(tmp_path / "bert"),
        )
        (folder / "theirs.py").write_text(f"open({str(ran)!r}, 'w')")
        return contraray.load(folder)

    kernels = mock.patch("transformers.integrations.hub_kernels.get_kernel")
    with kernels as fetch, mock.patch("builtins.input", return_value="y"):
        assert opened(attn_implementation="their/kernel").embed(["bread"]).shape == (1, 16)
        with pytest.raises(ValueError, match="custom code"):  # transformers has no such model.
            opened(
                model_type="encoder-decoder",
                encoder={"model_type": "bert"},
                decoder={"model_type": "bert"},
            )
    fetch.assert_not_called()
