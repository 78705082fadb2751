"""Methods that the product doesn't ship, to hold its seams to their promise."""

import torch
import torch.nn.functional as F
from torch import nn

from contraray.contrast.contrastive import Contrastive
from contraray.contrast.rows import Rows, Space
from contraray.method import Loss, Method
from support import VectorTower, config_with


def two_towers(settings):
    def pairing(towers, batch, sides):
        names = ["left", "right"]
        return [Rows.of(towers[names[side]](batch.views[side]), batch) for side in sides]

    torch.manual_seed(0)
    towers = nn.ModuleDict({"left": VectorTower(6, 5), "right": VectorTower(6, 5)})
    config = config_with(
        {"negatives.views": "other", "objective.learn_temperature": True} | settings
    )
    return Contrastive(config, towers, pairing, Space(40, 5), 0)


def parts_of(view, ids):
    """Each record has one to three parts, and they come in no useful order."""
    owners = torch.arange(len(ids)).repeat_interleave(ids % 3 + 1)
    number = torch.cat([torch.arange(count) for count in ids % 3 + 1])
    return {"x": (view["x"][owners] + 0.1 * number[:, None]).flip(0)}, owners.flip(0)


def parts_against_the_whole(settings):
    def pairing(towers, batch, sides):
        parts, owners = parts_of(batch.views[0], batch.ids)
        both = (
            Rows.of(towers["part"](parts), batch, owners),
            Rows.of(towers["whole"](batch.views[1]), batch),
        )
        return [both[side] for side in sides]

    torch.manual_seed(0)
    towers = nn.ModuleDict({"part": VectorTower(6, 5), "whole": VectorTower(6, 5)})
    config = config_with(
        {"negatives.views": "other", "negatives.both_directions": False} | settings
    )
    return Contrastive(config, towers, pairing, Space(40, 5), 0)


class Discriminator(Method):
    """Parts against the whole by binary cross-entropy, using nothing from `contrast`."""

    def __init__(self, settings):
        super().__init__()
        torch.manual_seed(0)
        self.encoder, self.score = VectorTower(6, 5), nn.Bilinear(5, 5, 1)

    def forward(self, batch, step):
        parts, owners = parts_of(batch.views[0], batch.ids)
        whole = self.encoder(batch.views[1])[owners]
        real, fake = (self.score(self.encoder({"x": x}), whole) for x in (parts["x"], -parts["x"]))
        return Loss((F.softplus(-real) + F.softplus(fake)).sum(), torch.tensor(len(owners)), {})


CUSTOM = {
    "two towers": two_towers,
    "parts": parts_against_the_whole,
    "discriminator": Discriminator,
}
