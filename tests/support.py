"""Small data, towers and process groups that the tests share."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.multiprocessing
from PIL import Image
from torch import nn

from contraray.batch import Batch
from contraray.config.loading import load_config
from contraray.contrast.contrastive import Contrastive
from contraray.contrast.pairings import two_views
from contraray.contrast.rows import Space
from contraray.data.prepare import prepare
from contraray.modalities import reader_for
from contraray.modalities.image.small_cnn import SmallCnn

TINY = {"encoder.options.width": 4, "encoder.head": [32, 16], "train.batch_size": 64}


def can_isolate():
    tools = all(map(shutil.which, ["unshare", "ip", "strace"]))
    return (
        tools and subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0
    )


needs_isolation = pytest.mark.skipif(not can_isolate(), reason="needs root, iproute2 and strace")
ISOLATED = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "isolated"]


def as_flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def start(*arguments, before=(), env=None):
    """The command line in a process group of its own, as a shell would start it."""
    return subprocess.Popen(
        [*before, sys.executable, "-m", "contraray", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parent,
        env=os.environ | (env or {}),
        start_new_session=True,
    )


def cli(*arguments, **options):
    process = start(*arguments, **options)
    stdout, stderr = process.communicate(timeout=600)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def workers_of(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] * ("RayTrainWorker" in " ".join(child.cmdline()))
    return found


def processes_with(variable, value):
    found = []
    for process in psutil.process_iter(["environ", "status"]):
        if (process.info["environ"] or {}).get(variable) == value:
            found.append(process)
    return found


def encoded(pixels, kind="PNG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file


def noise_images(count, *shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), dtype=np.uint8)


def shards_of(*data, **settings):
    config = load_config(None, {key.replace("__", "."): v for key, v in settings.items()})
    return prepare(reader_for(config).open(list(map(str, data))), config)


def state_of(result):
    """Every tensor of a run's last checkpoint, less its timings."""
    tensors = safetensors.torch.load_file(result["checkpoint"])
    del tensors["progress"]
    return tensors


def by_hand(result, model, items):
    """The last checkpoint's weights in a bare network, on the plain view."""
    modality, prefix = model.tower.modality, "method.towers.image.encoder.backbone."
    network = SmallCnn(modality.channels, modality.size, TINY["encoder.options.width"]).eval()
    saved = state_of(result).items()
    network.load_state_dict({k.removeprefix(prefix): v for k, v in saved if k.startswith(prefix)})
    pixels = torch.cat(
        [modality.plain(modality.collate(t))["pixels"] for t in modality.pack(items, None)]
    )
    mean, deviation = (torch.tensor(x).view(-1, 1, 1) for x in (modality.mean, modality.deviation))
    return network((pixels - mean) / deviation).numpy(force=True)


def assert_identical(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


class Mlp(nn.Module):
    """An image encoder with no BatchNorm, whose rows don't depend on their batch."""

    def __init__(self, channels, size, dropout=0.0):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(), nn.Linear(channels * size**2, 24), nn.Tanh(), nn.Dropout(dropout)
        )

    def forward(self, images):
        return self.layers(images)


class Constant(Mlp):
    def forward(self, images):
        return 1 + 0 * super().forward(images)


class Exploding(Mlp):
    """Its seventh training step is not finite."""

    calls = 0

    def forward(self, images):
        self.calls += self.training
        return super().forward(images) * (torch.nan if self.calls > 12 else 1)


class Buggy(Mlp):
    def forward(self, images):
        return super().forward(images) * (1 // (not self.training))


class Counted(Mlp):
    """It notes each process that trains it."""

    def forward(self, images):
        if self.training:
            with Path(os.environ["CONTRARAY_HOME"], "trainers").open("a") as file:
                print(os.getpid(), file=file)
        return super().forward(images)


class VectorTower(nn.Linear):
    def forward(self, view):
        return super().forward(view["x"])


def vector_batch(count, seed=0, records=40, dtype=torch.float32):
    """Two noisy views of `count` records, in three groups; the last is a duplicate of the first."""
    random = torch.Generator().manual_seed(seed)
    ids = torch.randperm(records, generator=random)[:count]
    base = torch.randn(records, 6, generator=torch.Generator().manual_seed(0))[ids]
    views = [base + 0.3 * torch.randn(base.shape, generator=random) for _ in range(2)]
    contents = ids + 1000
    contents[-1] = contents[0]
    return Batch(ids, contents[:, None], ids % 3, ids, tuple({"x": v.to(dtype)} for v in views))


def rows_of(batch, rows):
    views = tuple({name: value[rows] for name, value in view.items()} for view in batch.views)
    return Batch(
        batch.ids[rows], batch.contents[rows], batch.groups[rows], batch.seeds[rows], views
    )


def config_with(settings):
    if settings.get("objective.kind") == "supervised":
        settings = settings | {"data.group_column": "label"}
    return load_config(None, {"objective.temperature": 0.1} | settings)


def vector_method(settings, records=40):
    torch.manual_seed(0)
    towers = nn.ModuleDict({"vector": VectorTower(6, 5)})
    return Contrastive(config_with(settings), towers, two_views, Space(records, 5), seed=0)


def gradients(module):
    return {name: p.grad.clone() for name, p in module.named_parameters() if p.grad is not None}


def on_ranks(world, function, folder):
    """What `function()` returns in each of `world` real processes."""
    torch.multiprocessing.spawn(_rank, (world, function, folder), nprocs=world)
    return [torch.load(folder / f"{rank}.pt") for rank in range(world)]


def _rank(rank, world, function, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=world)
    torch.save(function(), folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


class Silent:
    """An observer that asks to stop once it has seen `stop_at`."""

    def __init__(self, stop_at=None):
        self.rows, self.stop_at = [], stop_at

    def log(self, metrics):
        self.rows.append(metrics)

    def note(self, text):
        pass

    def wants_to_stop(self):
        return bool(self.rows) and self.rows[-1]["step"] == self.stop_at


def command(*arguments, as_json=True):
    """The command line in this process: its JSON, or the text that it shows."""
    from contraray.cli.app import app

    words = [*map(str, arguments), *["--json"] * as_json]
    with contextlib.redirect_stdout(shown := io.StringIO()):
        app(words, standalone_mode=False)
    return json.loads(shown.getvalue()) if as_json else shown.getvalue()
