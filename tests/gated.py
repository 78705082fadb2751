"""An encoder that a test can hold at any step. `submit` must ship this file, as a user's own."""

import time
import uuid
from pathlib import Path

import torch
from torch import nn


class Net(nn.Sequential):
    """For recipes that call it once a step. `ballast` MiB slow its checkpoints down."""

    def __init__(self, channels, size, gates=None, norm=True, ballast=0):
        layers = nn.Flatten(), nn.Linear(channels * size**2, 24), nn.Tanh()
        super().__init__(*layers, *[nn.BatchNorm1d(24), nn.Dropout(0.1)] * norm)
        self.gates = gates
        self.steps = nn.Buffer(torch.tensor(0))
        for number in range(ballast):
            self.register_buffer(f"{number}_ballast", torch.ones(1 << 20, dtype=torch.uint8))

    def forward(self, images):
        if self.training and self.gates:
            _wait_at(Path(self.gates, str(int(self.steps))))
        self.steps += self.training
        return super().forward(images)


def _wait_at(gate):
    if gate.exists():
        gate.with_suffix(f".{Path('/proc/self/ns/net').stat().st_ino}-{uuid.uuid4().hex}").touch()
    while gate.exists():
        time.sleep(0.05)


class Gates:
    """Workers that have taken a step wait while there is a file of its number in the folder."""

    def __init__(self, folder, *steps):
        self.folder = folder
        folder.mkdir()
        for step in steps:
            (folder / str(step)).touch()

    @property
    def settings(self):
        return {"encoder.name": "gated:Net", "encoder.options.gates": str(self.folder)}

    def networks_at(self, step):
        """The network namespace of each worker that has come to this gate."""
        return [file.suffix.partition("-")[0] for file in self.folder.glob(f"{step}.*")]

    def open(self, *steps):
        for step in steps:
            (self.folder / str(step)).unlink(missing_ok=True)

    def open_slowly(self, steps, command, until):
        """Until the command says that. Workers hear of a wish to stop only between steps."""
        for step in steps:
            command.wait_for(lambda step=step: self.networks_at(step) or until in command.said)
            if until in command.said:
                return
            time.sleep(1)
            self.open(step)
        raise AssertionError(command.said)
