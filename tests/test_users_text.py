"""Users' text stays text in queries, pages, spreadsheets and commands."""

import csv
import io
import subprocess
from pathlib import Path
from unittest import mock

import pytest

import contraray
from contraray.cluster.jobs import Jobs
from contraray.registry.store import connect
from contraray.search.report import as_csv
from support import TINY

pytestmark = pytest.mark.integration

FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1", "\r=1", 'a",=1', "a\n=1", "a\r=1"]
AWKWARD = "x' OR '1'='1\" `a` %_ <script>{{ 7 * 7 }}</script> $(echo no); $\\frac{$ \\"


def test_no_cell_of_a_leaderboard_is_a_formula():
    row = {"number": 0, "status": "failed", "score": None, "seconds": 0}
    text = as_csv([row | {"settings": {"a": each}, "error": each} for each in FORMULAS])
    rows = list(csv.reader(io.StringIO(text, newline="")))[1:]
    assert [[cell.removeprefix("'") for cell in row[4:]] for row in rows] == [
        [f, f] for f in FORMULAS
    ]
    assert not any(cell.startswith(tuple("=+-@\t\r")) for row in rows for cell in row)


def test_a_search_keeps_awkward_text_in_mlflow_and_in_its_pages(digits_file):
    settings = TINY | {"train.max_steps": 2, "mlflow.experiment": AWKWARD, "search.trials": 2}
    settings |= {"search.sampler": "grid", "search.early_stopping": False}
    settings |= {"evaluation.prompt": AWKWARD}
    settings |= {"search.space": {"encoder.name": ["small-cnn", AWKWARD]}}
    first, again = (
        contraray.tune(digits_file, settings=settings, name="awkward", in_process=True)
        for _ in range(2)
    )
    assert (first.search_id, first.run_id) == (again.search_id, again.run_id)
    client = connect()
    runs = client.search_runs([client.get_experiment_by_name(AWKWARD).experiment_id])
    assert len(runs) == 4
    assert client.get_run(first.run_id).data.params["evaluation.prompt"] == AWKWARD
    for page in (Path(first.report).read_text(), Path(first.search_report).read_text()):
        assert "<script" not in page and "&lt;script&gt;{{ 7 * 7 }}" in page


def test_a_shell_passes_a_jobs_arguments_on_as_typed(tmp_path):
    (python := tmp_path / "python").write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"")
    python.chmod(0o755)
    arguments = ["pretrain", AWKWARD, "*", "~", "", "a\nb", "猫 &"]
    with mock.patch("contraray.cluster.jobs.JobSubmissionClient") as client:
        Jobs("http://127.0.0.1:9").submit(arguments, tmp_path, {}, "pretrain")
    entry_point = client.return_value.submit_job.call_args.kwargs["entrypoint"]
    passed = subprocess.check_output(entry_point, shell=True, env={"PATH": str(tmp_path)})
    assert passed.decode().split("\0")[2:-1] == arguments
