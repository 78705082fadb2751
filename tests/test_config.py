import subprocess
import sys
from pathlib import Path

import pytest

from contraray.config.loading import SETTINGS, load_config, recipes, to_yaml
from contraray.config.reference import reference
from contraray.config.yaml_text import MOST_BYTES
from contraray.errors import InputError
from contraray.modalities import check_settings
from support import cli


@pytest.mark.parametrize("name", recipes())
def test_each_recipe_loads_and_survives_being_saved(name, tmp_path):
    changes = ["train.lr=1e-3", "encoder.options.width=8", "encoder.head=[4, 2]"]
    config = load_config(name, changes, lambda _: "text")
    encoder = config.encoder
    assert (config.train.lr, encoder.options["width"], encoder.head) == (0.001, 8, (4, 2))
    (file := tmp_path / "saved.yaml").write_text(to_yaml(config))
    assert load_config(file) == config


def test_an_override_changes_one_setting_of_a_recipes_section():
    negatives = load_config("moco", ["negatives.size=7"]).negatives
    assert (negatives.kind, negatives.size) == ("queue", 7)


@pytest.mark.parametrize("name", ["007", "no", "a: b", "标签"])
def test_a_column_name_stays_as_typed(name):
    assert load_config(None, [f"data.label_column={name}"]).data.label_column == name


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", 'Did you mean "train.epochs"'),
        ("batch_size=3", 'Did you mean "train.batch_size"'),
        ("train.optimizer=adam", 'Did you mean "adamw"'),
        ("train.epochs=0", "train.epochs can't be 0"),
        ("train.epochs=yes", "train.epochs can't be True"),
        ("train.lr=.nan", "train.lr can't be nan"),
        ("train=3", "is a section"),
        ("train.epochs", "takes key=value"),
        ("train.epochs=[", "not valid YAML"),
        ("storage.uri=s3://key:secret@bucket/x", "^storage.uri is saved with the run"),
        ("storage.uri=az://box/x?sv=1&sig=abc", "^storage.uri is saved with the run"),
        ("text.dictionary=s3://key:a/b@bucket/x", "^text.dictionary is saved with the run"),
        ("train.batch_size=1", "no other record"),
        ("objective.kind=supervised", "data.group_column"),
        ("data.group_column=label", "objective.kind=supervised"),
        ("encoder.name=resnet81", 'Did you mean "resnet18"'),
        ("encoder.options.widht=3", 'Did you mean "width"'),
        ("encoder.name=support:Mlpp", 'Did you mean "Mlp"'),
        ("encoder.name=os:system", "not a torch.nn.Module"),
        ("encoder.name=nowhere:Net", "can't be imported"),
    ],
)
def test_a_bad_setting_is_refused_with_the_way_out(override, message):
    with pytest.raises(InputError, match=message):
        check_settings(load_config(None, [override]))


def aliases(levels, each):
    rows = (f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * each}]" for n in range(levels))
    return "\n".join(["a0: &a0 {b: c}", *rows])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trian: {epochs: 1}", "no setting"),
        ("- 1", "should hold settings"),
        ("a: !!python/name:os.system", "not valid YAML"),
        ("a: 2024-13-01", "not valid YAML"),
        ("# " + "x" * MOST_BYTES, "over 1 MiB"),
        (aliases(60, 9), "expands to over 1 MiB"),
        (aliases(60, 9).replace("[", "{<<: [").replace("]", "]}"), "expands to over 1 MiB"),
        (f"a: &a {'x' * 2000}\nb: [{'*a, ' * 600}]", "expands to over 1 MiB"),
        ("a: &a [*a]", "expands to over 1 MiB"),
        ("a: " + "[" * 100_000, "over 32 levels"),
        (aliases(60, 1), "over 32 levels"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_recipe_file_is_refused(tmp_path, text, message):
    (file := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(file)


def test_aliases_and_a_long_list_of_columns_are_within_the_limits(tmp_path):
    genes = [f"gene{n}" for n in range(3000)]
    text = f"encoder: &e {{head: [3]}}\npair: {{encoder: *e}}\ndata: {{feature_columns: {genes}}}"
    (file := tmp_path / "mine.yaml").write_text(text)
    config = load_config(file)
    assert config.pair.encoder.head == (3,) and config.data.feature_columns == tuple(genes)


def test_a_typo_exits_with_2_and_no_traceback():
    done = cli("pretrain", "anything", "--recipe", "simclear")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == 'error: There is no recipe or file "simclear". Did you mean "simclr"?\n'


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True
    )
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("arguments", [["--help"], ["recipes"], ["pretrain", "x", "--set", "a=1"]])
def test_help_and_typos_load_nothing_heavy(arguments):
    modules = imported_by("-m", "contraray", *arguments)
    assert "contraray.cli.app" in modules and not modules & {"torch", "ray", "mlflow"}


def test_the_training_core_needs_neither_ray_nor_mlflow():
    modules = imported_by(
        "-c", "import contraray.training.job, contraray.modalities.image.modality"
    )
    assert "torch" in modules and not modules & {"ray", "mlflow", "duckdb", "sklearn"}


def test_the_settings_page_is_what_the_code_declares():
    assert all(field.description for field in SETTINGS.values())
    page = Path(__file__).parents[1] / "docs" / "settings.md"
    assert page.read_text("utf-8") == reference(), "Run `make docs`."


def test_a_section_that_is_given_twice_is_refused(tmp_path):
    (recipe := tmp_path / "a.yaml").write_text("train: {epochs: 5}\ntrain: {lr: 0.01}\n")
    with pytest.raises(InputError, match=r'a.yaml is not valid YAML: "train" is given twice'):
        load_config(recipe)
