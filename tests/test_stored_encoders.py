"""Encoders that release 0.4.0 saved load in every later release. Never regenerate the fixtures."""

import pytest

import contraray
from stored_fixtures import (
    FIXTURE_DIRECTORY,
    TOLERANCE,
    assert_embeddings_match,
    install_user_encoders,
    read_json,
)

pytestmark = pytest.mark.integration

ENCODER_DIRECTORY = FIXTURE_DIRECTORY / "encoders"
ENCODER_NAMES = sorted(file.parent.name for file in ENCODER_DIRECTORY.glob("*/expected.json"))


@pytest.fixture(scope="module", autouse=True)
def user_encoders(tmp_path_factory):
    with install_user_encoders(tmp_path_factory.mktemp("modules")):
        yield


def test_encoder_fixtures_are_all_present():
    assert len(ENCODER_NAMES) == 36


@pytest.mark.parametrize("name", ENCODER_NAMES)
def test_stored_encoder_reproduces_embeddings(name):
    expected = read_json(ENCODER_DIRECTORY / name / "expected.json")
    assert_embeddings_match(contraray.load(ENCODER_DIRECTORY / name), expected["towers"])


@pytest.mark.parametrize("modality, side", [("image", "left"), ("text", "right")])
def test_stored_two_tower_model_selects_tower_by_modality(modality, side):
    directory = ENCODER_DIRECTORY / "pair-image-text"
    towers = read_json(directory / "expected.json")["towers"]
    assert_embeddings_match(contraray.load(directory), {modality: towers[side]})


@pytest.mark.parametrize("name", ["finetuned-regression", "finetuned-multi-label"])
def test_stored_finetuned_model_reproduces_predictions(name):
    expected = read_json(ENCODER_DIRECTORY / name / "expected.json")
    predictions = contraray.predict(ENCODER_DIRECTORY / name, expected["towers"]["left"]["items"])
    assert predictions == pytest.approx(expected["predictions"], abs=TOLERANCE["atol"])
