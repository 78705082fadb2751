"""What the benchmarks share: their data, their processes and their record of results."""

import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

import psutil

from contraray.config.loading import load_config
from contraray.data.prepare import prepare
from contraray.environment import home
from contraray.machine import Machine, cores
from contraray.modalities import reader_for
from contraray.storage import Location
from contraray.training.checkpoints import Checkpoints
from contraray.training.job import Job
from contraray.training.loop import Unwatched
from contraray.training.resolve import resolve
from contraray.workflows.configure import configure
from contraray.workflows.prepare import open_sources

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # Importing lightly would call its maker's server.
if "CONTRARAY_BENCH_HOME" not in os.environ:
    _home = tempfile.TemporaryDirectory()
    os.environ["CONTRARAY_BENCH_HOME"] = _home.name
os.environ["CONTRARAY_HOME"] = os.environ["CONTRARAY_BENCH_HOME"]

RESULTS = Path(__file__).with_name("results")


def data(name):
    if "CONTRARAY_DATA" not in os.environ:
        sys.exit("Set CONTRARAY_DATA to the folder of data sets; see docs/benchmarks.md.")
    return Path(os.environ["CONTRARAY_DATA"], name)


def shards_of(name, settings=None):
    config = load_config(None, settings or {})
    return prepare(reader_for(config).open([str(data(name))]), config)


def run(*command, env=None):
    """The JSON that a fresh Python process prints last."""
    done = subprocess.run(
        [sys.executable, *map(str, command)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def watched(*arguments):
    """A fresh Python process's seconds, and the peak GiB of it and all that it starts: their
    proportional set size, sampled at least twice a second."""
    peak, start = 0, time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(min(0.5, 0.02 + (time.perf_counter() - start) / 5))
        if process.returncode:
            log.seek(0)
            sys.exit(f"{arguments} failed:\n{log.read().decode()}")
    return time.perf_counter() - start, peak / 2**30


def pretrain(source, settings, *flags, env=None):
    sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    name = f"bench-{os.urandom(4).hex()}"
    return run(
        "-m", "contraray", "pretrain", source, "--json", "--name", name, *sets, *flags, env=env
    )


def pretrain_on_one_core(source, settings, *flags):
    """For runs side by side, one to a core."""
    settings = settings | {"cluster.threads": 1, "cluster.device": "cpu"}
    return pretrain(source, settings, "--in-process", *flags, env={"OMP_NUM_THREADS": "1"})


def job_for(source, recipe, settings):
    """What `pretrain --in-process` would run."""
    config = configure(source, recipe, settings)
    shards = prepare(open_sources(source, config), config)
    records, preprocessing = shards.count("train"), shards.manifest.preprocessing
    config = resolve(config, records, preprocessing, [Machine.local()], in_process=True)
    return Job(config, shards, Checkpoints(Location.of(tempfile.mkdtemp(dir=home()))))


def fit(source, recipe, settings):
    """Train in this process, with no MLflow and no report. Returns the job, model and progress."""
    job = job_for(source, recipe, settings)
    job.run(Unwatched())
    checkpoint = job.checkpoints.latest()
    job.checkpoints.folder.delete()
    return job, job.model(checkpoint), checkpoint.progress


def seconds(work, at_least=1.0, times=3):
    """The median, after one call that warms it up."""
    work()
    taken = []
    while sum(taken) < at_least or len(taken) < times:
        start = time.perf_counter()
        work()
        taken.append(time.perf_counter() - start)
    return statistics.median(taken)


def history(result):
    return Checkpoints(Location.of(result["checkpoint"]).parent).latest().progress.history


def record(name, rows):
    """Print each row as it comes, and keep them all in `results/NAME.json`."""
    kept = []
    for row in rows:
        kept.append({k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in row.items()})
        print(name, json.dumps(kept[-1], ensure_ascii=False), flush=True)
    setup = {"processor": platform.machine(), "cores": cores()}
    setup |= {
        each.name: each.version
        for name in ("torch", "ray", "lightly")
        for each in metadata.distributions(name=name)
    }
    Location.of(RESULTS / f"{name}.json").write_json({"setup": setup, "rows": kept})
