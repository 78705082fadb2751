"""A registered model gives the same embeddings wherever it is asked, for one item and for many."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import requests
import torch

import contraray
from bare_environment import closure, link
from contraray.workflows.models import export, pull
from graphs import communities, molecules, write_lines, write_tables
from runs import pretrain, vectors_in
from servers import free_port, serving
from support import TINY, command, encoded, write
from text_files import waves
from texts import tiny_transformer, titles, translations

pytestmark = pytest.mark.integration

KINDS = ["image", "text", "transformer", "graph", "node", "vector", "sequence", "pair"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory, digits):
    """For each kind: its pulled folder, a file of records, and the same as items and as JSON."""
    root = tmp_path_factory.mktemp("interfaces")
    images = [encoded(x.repeat(3, 0).repeat(4, 1)) for x in digits[0][:40]]
    for number, image in enumerate(images):
        write(root / "images" / f"{number:02}.png", image)
    texts, graphs = [row["text"] for row in titles(40)], molecules(40)
    write(root / "texts.txt", "\n".join(texts).encode())
    tables, rows = communities(60), np.random.default_rng(0).normal(3, 2, (40, 5))
    np.save(root / "rows.npy", rows)
    steps, pairs = [{"x": row["x"][:12]} for row in waves(40)], translations(40)
    write(root / "questions.txt", "\n".join(asked := [p["question"] for p in pairs]).encode())
    narrow, bert = {"encoder.options.width": 8}, {"encoder.name": tiny_transformer(root / "bert")}
    listed = {
        "image": (root / "images", images, TINY),
        "text": (root / "texts.txt", texts, narrow),
        "transformer": (root / "texts.txt", texts, bert),
        "graph": (write_lines(root / "graphs.jsonl", graphs), graphs, narrow),
        "node": (write_tables(root / "people", tables), None, narrow),
        "vector": (root / "rows.npy", rows.tolist(), narrow | {"modality": "vector"}),
        "sequence": (write_lines(root / "waves.jsonl", steps), [s["x"] for s in steps], narrow),
        "pair": (root / "questions.txt", asked, bert | {"encoder.head": [12, 6]}),
    }
    found = {}
    for kind, (file, items, settings) in listed.items():
        data, recipe = (pairs, "clip") if kind == "pair" else (file, None)
        pretrain(data, f"every-{kind}", recipe, train__max_steps=4, **settings)
        folder = Path(pull(f"every-{kind}", str(root / f"{kind}-model"), False)["output"])
        whole = {name: frame.to_dict("records") for name, frame in tables.items()}
        batches = [items[:1], items] if items else [whole]
        as_json = json.dumps(batches, default=lambda x: base64.b64encode(x).decode())
        model = contraray.load(f"every-{kind}")
        expected = model.embed(batches[-1])
        assert expected.std(0).mean() > 1e-3
        found[kind] = SimpleNamespace(
            folder=folder, file=file, model=model, batches=batches, expected=expected
        )
        found[kind].requests = json.loads(as_json)
    return found


def assert_agree(case, answers):
    assert [len(answer) for answer in answers] == [1, len(case.expected)][-len(case.batches) :]
    for answer in answers:
        np.testing.assert_allclose(answer, case.expected[: len(answer)], rtol=0, atol=1e-4)


def requirements_of(case):
    return closure((case.folder / "requirements.txt").read_text().split())


@pytest.fixture(scope="module")
def bare(cases, tmp_path_factory):
    root = tmp_path_factory.mktemp("bare")
    needs = {kind: requirements_of(case) for kind, case in cases.items()}
    common = set.intersection(*needs.values())
    for kind, case in cases.items():
        own = {"packages": str(link(needs[kind] - common, root / kind)), "folder": str(case.folder)}
        (root / f"{kind}.json").write_text(json.dumps(own | {"requests": case.requests}))
    script = Path(__file__).with_name("in_a_bare_python.py")
    env = os.environ | {"PYTHONPATH": str(link(common, root / "common")), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-SP", script, *root.glob("*.json")], env=env, check=True)
    return {kind: json.loads((root / f"{kind}.out").read_text()) for kind in cases}


@pytest.mark.parametrize("kind", KINDS)
def test_the_pyfunc_and_its_endpoint_need_only_the_models_requirements(kind, cases, bare):
    assert "error" not in bare[kind], bare[kind]["error"]
    assert_agree(cases[kind], bare[kind]["pyfunc"])
    assert_agree(cases[kind], bare[kind]["served"])


def test_mlflow_models_serve_runs_a_pulled_folder(cases):
    case, port = cases["image"], free_port()
    words = ["mlflow", "models", "serve", "-m", case.folder, "-p", port, "--env-manager", "local"]
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with serving(port, *words, env=path) as url:
        tables = [[{"image": image} for image in images] for images in case.requests]
        posted = [
            requests.post(f"{url}/invocations", json={"dataframe_records": t}) for t in tables
        ]
    assert_agree(case, [answer.json()["predictions"] for answer in posted])


@pytest.mark.parametrize("kind", KINDS)
def test_the_command_a_pulled_folder_and_the_module_agree(kind, cases, tmp_path):
    case = cases[kind]
    command("embed", f"every-{kind}", case.file, "--output", tmp_path / "out.parquet")
    written = np.array([*vectors_in(tmp_path / "out.parquet").values()])
    np.testing.assert_allclose(written, case.expected, rtol=0, atol=1e-4)
    assert_agree(case, list(map(contraray.load(case.folder).embed, case.batches)))
    if kind != "node":
        views = [next(case.model.inputs(items)) for items in case.batches]
        assert_agree(case, [case.model.module(view).numpy(force=True) for view in views])


@pytest.mark.parametrize("kind", ["image", "vector", "sequence"])
def test_onnx_agrees(kind, cases, tmp_path):
    case = cases[kind]
    export(f"every-{kind}", tmp_path / "encoder.onnx", None)
    session = onnxruntime.InferenceSession(tmp_path / "encoder.onnx")
    if kind == "image":
        feeds = [{"pixels": next(case.model.inputs(b))["pixels"].numpy()} for b in case.batches]
    else:
        feeds = [{"values": np.float32(items)} for items in case.batches]
    assert_agree(case, [session.run(["embedding"], feed)[0] for feed in feeds])
    assert b"contraray/" not in (tmp_path / "encoder.onnx").read_bytes()


@pytest.mark.parametrize("kind", ["transformer", "pair"])
def test_sentence_transformers_agrees(kind, cases, tmp_path):
    from sentence_transformers import SentenceTransformer

    command("models", "export", f"every-{kind}", "--output", tmp_path / "exported")
    peer = SentenceTransformer(str(tmp_path / "exported"), device="cpu")
    assert_agree(cases[kind], list(map(peer.encode, cases[kind].batches)))


@pytest.mark.parametrize("kind", ["text", "graph", "node"])
def test_what_has_no_export_says_so_and_leaves_nothing(kind, cases, tmp_path):
    with pytest.raises(contraray.InputError, match="Pull"):
        export(f"every-{kind}", tmp_path / "exported", None)
    assert not list(tmp_path.iterdir())


def test_loading_imports_no_ray_and_leaves_the_callers_seed_alone(cases):
    script = (
        "import sys, contraray; sys.modules['ray'] = None;"
        "print(contraray.load('every-vector').embed([[1, 2, 3, 4, 5]]).shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(1, 8)\n"
    before = torch.get_rng_state()
    contraray.load("every-transformer")
    assert torch.equal(before, torch.get_rng_state())


def test_command_prints_no_leak_report_after_importing_triton():
    script = "import torch._dynamo; from contraray.cli.app import main; main()"
    process = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
