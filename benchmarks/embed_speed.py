"""Embedding through each interface, against the bare encoder and against the usual loops.

The bare encoder is `model.module` on batches that are ready. Every interface starts from the items
themselves, so it also pays for packing or tokenising them. The command is timed whole, less the
same command on one item. It downloads sentence-transformers/all-MiniLM-L6-v2.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import requests
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision.transforms import v2

import contraray
import corpora
import harness
from contraray.environment import home, keep_freed_memory
from contraray.machine import cores
from contraray.workflows.models import export, pull
from harness import data, seconds
from peer import arrays_of

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SERVED_SHARE = 10
FIRST_ITEM = """
import sys, time
{imports}
start = time.perf_counter()
import contraray, json
contraray.load(sys.argv[1]).embed(json.loads(sys.argv[2]))
print(time.perf_counter() - start)
"""
LIBRARIES = {
    "pillow": "import PIL.Image",
    "jieba": "import jieba",
    "torch-geometric": "import contraray, torch_geometric",
    "transformers": "from transformers import BertModel",
}


def registered(name, source, settings):
    """Speed doesn't depend on the weights, so it takes one step."""
    quick = {"train.max_steps": 1, "evaluation.max_train": 50, "evaluation.max_test": 50}
    contraray.pretrain(source, settings=quick | settings, name=name, in_process=True)
    return contraray.load(name)


def cases():
    """Each one's name, items, settings, and the suffix of a file of them."""
    images = np.stack(arrays_of(harness.shards_of("fashion-mnist"), 60_000))
    news = [line.split('","')[1] for line in corpora.lines("ag_news/test.csv")]
    random = np.random.default_rng(0)
    graphs = [
        {"edges": [[n, int(random.integers(n))] for n in range(1, 30)], "node_labels": labels}
        for labels in random.integers(8, size=(2000, 30)).tolist()
    ]
    yield "small-cnn", images, {}, ".npy"
    yield "resnet18", images[:1000], {"encoder.name": "resnet18", "train.batch_size": 16}, ".npy"
    yield "mlp", random.standard_normal((200_000, 128), np.float32), {}, ".npy"
    yield "gin", graphs, {}, ".jsonl"
    yield "bag", news * 10, {}, ".txt"
    yield "minilm", news[:3000], {"encoder.name": MINILM, "train.batch_size": 16}, ".txt"


def saved(name, items, suffix):
    file = home() / f"{name}-{len(items)}{suffix}"
    if suffix == ".npy":
        np.save(file, items)
    else:
        file.write_text("\n".join(map(json.dumps if suffix == ".jsonl" else str, items)))
    return file


@contextlib.contextmanager
def served(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = ["models", "serve", "-m", folder, "-p", str(port), "--env-manager", "local"]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = psutil.Popen([sys.executable, "-m", "mlflow", *words], env=env, **quiet)
    try:
        while server.poll() is None:
            with contextlib.suppress(requests.ConnectionError):
                requests.get(f"http://127.0.0.1:{port}/ping")
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/invocations"
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()


def command_seconds(name, file):
    start = time.perf_counter()
    words = ["embed", name, file, "--output", home() / "out.parquet", "--in-process", "--json"]
    harness.run("-m", "contraray", *words)
    return time.perf_counter() - start


def exported(name, model, items, views):
    """A function that embeds the items with the export, if there is one."""
    import onnxruntime
    from sentence_transformers import SentenceTransformer

    try:
        place = export(name, home() / f"{name}.exported", None)["output"]
    except contraray.InputError:
        return None
    if Path(place).is_dir():
        peer = SentenceTransformer(place, device="cpu")
        return lambda: peer.encode(items)
    session = onnxruntime.InferenceSession(place)
    key = session.get_inputs()[0].name
    batches = [view[key].contiguous().numpy() for view in views]
    return lambda: [session.run(None, {key: batch}) for batch in batches]


def interfaces(name, items, settings, suffix):
    import mlflow.pyfunc

    model = registered(name, saved(name, items[:7600], suffix), settings)
    folder = pull(name, str(home() / f"{name}.pulled"), False)["output"]
    views, pyfunc = list(model.inputs(items)), mlflow.pyfunc.load_model(folder)
    ways = {
        "bare": torch.no_grad()(lambda: [model.module(view) for view in views]),
        "python": lambda: model.embed(items),
        "pyfunc": lambda: pyfunc.predict(items),
        "export": exported(name, model, items, views),
    }
    took = {way: seconds(work, times=1) for way, work in ways.items() if work}
    took["command"] = command_seconds(name, saved(name, items, suffix))
    took["command"] -= command_seconds(name, saved(name, items[:1], suffix))
    few = items[: len(items) // SERVED_SHARE]
    body = json.dumps({"inputs": few}, default=np.ndarray.tolist)
    with served(folder) as url:
        headers = {"Content-Type": "application/json"}
        post = lambda: requests.post(url, body, headers=headers).raise_for_status()  # noqa: E731
        took["served"] = SERVED_SHARE * seconds(post, times=1)
    bare = took.pop("bare")
    row = {"encoder": name, "bare_a_second": len(items) / bare}
    row |= {way: bare / each for way, each in took.items()}

    imports = ["import torch, mlflow, pandas, pyarrow", *map(LIBRARIES.get, model.requirements)]
    script = FIRST_ITEM.format(imports="\n".join(filter(None, imports)))
    one = json.dumps(items[:1], default=np.ndarray.tolist)
    one = json.dumps((np.array(items[:1]) / 255).tolist()) if "cnn" in name else one
    yield row | {"first_item_seconds": harness.run("-c", script, name, one)}
    if name == "minilm":
        yield against_sentence_transformers(items, took["python"])


def against_sentence_transformers(items, ours):
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(MINILM, device="cpu")
    theirs = min(seconds(lambda n=n: peer.encode(items, batch_size=n), times=1) for n in (32, 128))
    speeds = {"a_second": len(items) / ours, "peer_a_second": len(items) / theirs}
    return {"raw": "AG News titles", **speeds, "ratio": theirs / ours}


def against_a_data_loader():
    """The loader's workers are started already, and it has the best number of them."""
    model = registered("flowers", data("flower_photos"), {})
    modality = model.tower.modality
    steps = [v2.Resize(modality.size), v2.CenterCrop(modality.size), v2.PILToTensor()]
    photos = datasets.ImageFolder(data("flower_photos"), v2.Compose(steps))
    files = [Path(file) for file, _ in photos.samples]

    def drafted(file):
        image = Image.open(file)
        image.draft("RGB", (modality.size, modality.size))
        return image.convert("RGB")

    @torch.no_grad()
    def timed(workers):
        loader = DataLoader(photos, 50, num_workers=workers, persistent_workers=workers > 0)
        return seconds(lambda: [model.module({"pixels": pixels}) for pixels, _ in loader], 2)

    ours, theirs = seconds(lambda: model.embed(files), 2), min(map(timed, range(cores() + 1)))
    photos.loader = drafted
    speeds = {"a_second": len(files) / ours, "peer_a_second": len(files) / theirs}
    ratios = {"ratio": theirs / ours, "ratio_if_the_peer_drafts": timed(cores()) / ours}
    return {"raw": "flower JPEGs", **speeds, **ratios}


def rows():
    yield against_a_data_loader()
    for case in cases():
        yield from interfaces(*case)


if __name__ == "__main__":
    keep_freed_memory()
    harness.record("embed_speed", rows())
