"""One worker against two, a thread each: records a second, and what the two send each other.

The workers are plain processes that run the loop of a Ray Train worker. Bytes are read from the
loopback interface, so nothing else may use it meanwhile. With `--bytes`, nothing is timed.
"""

import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil
import torch
import torch.distributed as dist
import torch.multiprocessing

import harness
from contraray.config.loading import override
from contraray.method import sparse_tables
from contraray.storage import Location
from contraray.training.checkpoints import Checkpoints
from contraray.training.loop import Unwatched

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
WARM_UP = 10
CASES = {
    "images, batch": ("fashion-mnist", "simclr", 60),
    "images, queue": ("fashion-mnist", "moco", 60),
    "images, bank": ("fashion-mnist", "instdisc", 60),
    "text": ("thucnews_titles/dev.txt", "text", 20),
}


class Meter(Unwatched):
    """Running totals, each time that rank 0 logs."""

    def __init__(self):
        self.readings = {}

    def log(self, metrics):
        sent = psutil.net_io_counters(pernic=True)[LOOPBACK].bytes_sent
        calls = dist.group.WORLD._get_sequence_number_for_group()
        self.readings[metrics["step"]] = torch.tensor(
            [time.perf_counter(), sent, calls], dtype=torch.float64
        )


def work(rank, world, jobs, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=world)
    for number, job in enumerate(jobs):
        saved, meter = Checkpoints(Location.of(folder / str(number))), Meter()
        config = override(job.config, {"cluster.workers": world})
        replace(job, config=config, checkpoints=saved).run(meter)
        if rank == 0:
            last = config.train.max_steps
            each_step = (meter.readings[last] - meter.readings[WARM_UP]) / (last - WARM_UP)
            torch.save(each_step, folder / f"{number}.pt")
            saved.folder.delete()
        dist.barrier()
    dist.destroy_process_group()


def each_step(world, jobs):
    """The seconds, the bytes and the collectives of each job's mean step."""
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(work, (world, jobs, Path(scratch)), nprocs=world)
        return [torch.load(Path(scratch, f"{number}.pt")).tolist() for number in range(len(jobs))]


def traffic(jobs):
    for case, job, (_, sent, calls) in zip(CASES, jobs, each_step(2, jobs), strict=True):
        method = job.method()
        trained = sum(each.numel() for each in method.parameters() if each.requires_grad)
        yield {
            "case": case,
            "batch": job.config.train.batch_size,
            "dense weights": trained - sum(t.numel() for t in sparse_tables(method).values()),
            "bytes a step, from each worker": round(sent / 2),
            "collectives a step": calls,
        }


def speed(jobs):
    doubled = [
        replace(
            job, config=override(job.config, {"train.batch_size": 2 * job.config.train.batch_size})
        )
        for job in jobs
    ]
    one, two = each_step(1, jobs), each_step(2, jobs + doubled)
    for number, (case, job) in enumerate(zip(CASES, jobs, strict=True)):
        batch = job.config.train.batch_size
        rates = (
            batch / one[number][0],
            batch / two[number][0],
            2 * batch / two[len(jobs) + number][0],
        )
        yield {
            "case": case,
            "one worker": rates[0],
            "two, same batch": rates[1],
            "two, twice the batch": rates[2],
            "gain, same batch": rates[1] / rates[0],
            "gain, twice the batch": rates[2] / rates[0],
        }


if __name__ == "__main__":
    settings = {"cluster.device": "cpu", "cluster.threads": 1}
    jobs = [
        harness.job_for(harness.data(name), recipe, settings | {"train.max_steps": WARM_UP + steps})
        for name, recipe, steps in CASES.values()
    ]
    if "--bytes" in sys.argv:
        harness.record("scaling_bytes", traffic(jobs))
    else:
        harness.record("scaling", speed(jobs))
