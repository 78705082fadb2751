"""Credentials in URIs reach no message, report or run."""

import traceback
from urllib.parse import quote

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import contraray
from contraray.errors import InputError, without_credentials
from contraray.registry.store import ui_command
from contraray.storage import Location
from contraray.workflows.ui import ui_url
from runs import pretrain
from servers import free_port, serving
from support import TINY, command, encoded, write

pytestmark = pytest.mark.integration

SECRET = "hunter2"


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("s3://key:a/b+c@bucket/x@2.png", "s3://***@bucket/x@2.png"),
        ("https://me@example.com:p@ss@host:5000/api", "https://***@host:5000/api"),
        ("https://token@host/x", "https://***@host/x"),
        ("postgresql://host/db?user=me&password=a", "postgresql://host/db?user=me&password=***"),
        ("az://box/x?sv=2&sig=a%3D&sp=r", "az://box/x?sv=2&sig=***&sp=r"),
        (
            "https://h/1.png?X-Amz-Credential=a&X-Amz-Security-Token=b&X-Amz-Signature=c",
            "https://h/1.png?X-Amz-Credential=***&X-Amz-Security-Token=***&X-Amz-Signature=***",
        ),
        ("abfss://box@account.dfs.core.windows.net/x", None),
        ("http://host:5000/photos/cat@2x.png?id=7", None),
        ("s3://bucket/me@example.com?region=eu-west-1", None),
        ("models:/name@champion", None),
    ],
)
def test_only_the_credentials_of_a_uri_are_hidden(uri, shown):
    assert without_credentials(f"Is {uri} at me@home?") == f"Is {shown or uri} at me@home?"


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_password_or_signature_is_hidden(user, secret):
    user, secret = quote(user, safe=""), quote(secret, safe="")
    hidden = without_credentials(f"s3://{user}:{secret}@bucket/x?a=1&Signature={secret}&b=2")
    assert hidden == "s3://***@bucket/x?a=1&Signature=***&b=2"


def all_that_is_shown(error):
    return "".join(traceback.format_exception(error, limit=0))


@pytest.mark.parametrize("uri", [f"s3://key:{SECRET}/x@bucket/a", f"nowhere://{SECRET}@host/a"])
def test_an_address_that_cannot_be_opened_is_not_quoted(uri):
    with pytest.raises(InputError) as caught:
        Location.of(uri)
    assert SECRET not in all_that_is_shown(caught.value)


@pytest.fixture
def absent_server(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{SECRET}@127.0.0.1:{free_port()}")


@pytest.mark.parametrize("work", ["tune", "embed", "dry run"])
def test_the_password_of_an_absent_mlflow_is_in_no_error(work, absent_server, digits_file, capfd):
    with pytest.raises(Exception, match="127.0.0.1") as caught:  # noqa: RUF043
        if work == "tune":
            contraray.tune(digits_file, in_process=True)
        elif work == "embed":
            command("embed", "digits", digits_file, "--output", "unwritten.parquet")
        else:
            command("pretrain", digits_file, "--dry-run", "--in-process")
    assert SECRET not in all_that_is_shown(caught.value) + "".join(capfd.readouterr())


def test_ui_shows_no_password_in_its_address_or_arguments(absent_server, monkeypatch):
    assert SECRET not in ui_url(5000)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql://me:{SECRET}@localhost/runs")
    arguments, variables = ui_command(5000)
    assert SECRET not in str(arguments) and SECRET in variables["MLFLOW_BACKEND_STORE_URI"]


@pytest.mark.parametrize(
    ("data", "tracking"),
    [
        (f"s3://key:{SECRET}@bucket/x", "http://mlflow"),
        ("s3://bucket/x", f"http://{SECRET}@mlflow"),
    ],
)
def test_no_job_is_submitted_with_credentials(data, tracking, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking)
    with pytest.raises(InputError, match="anyone who lists jobs") as caught:
        command("submit", f"--address=http://127.0.0.1:{free_port()}", "pretrain", data)
    assert SECRET not in all_that_is_shown(caught.value)


def test_signed_urls_of_images_reach_nothing_that_a_run_keeps(digits, tmp_path, home, capfd):
    for number in range(30):
        write(tmp_path / f"web/{number}.png", encoded(digits[0][number]))
    port = free_port()
    with serving(port, "http.server", port, "-b", "127.0.0.1", "-d", tmp_path / "web") as site:
        urls = [f"{site}/{number}.png?v=1&X-Amz-Signature={SECRET}" for number in range(31)]
        urls.append(f"http://me:{SECRET}@127.0.0.1/0.png")
        (table := tmp_path / "photos.csv").write_text("\n".join(["image", *urls]))
        assert pretrain(table, "signed", **TINY, train__max_steps=2).skipped == 2
    kept = [file.read_bytes() for file in home.rglob("*") if file.is_file()]
    kept += [
        str(pq.read_table(f, columns=["id"]).to_pydict()).encode()
        for f in home.rglob("embeddings.parquet")
    ]
    assert any(b"/30.png?v=1&X-Amz-Signature=***" in content for content in kept)
    assert not any(SECRET.encode() in content for content in kept)
    assert SECRET not in "".join(capfd.readouterr())
