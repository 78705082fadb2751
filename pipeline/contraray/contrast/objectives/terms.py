"""What every objective takes and gives."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from contraray.contrast.kernel import Rule
from contraray.networks.activations import unit_rows


class Terms(NamedTuple):
    """Anchors `[n, d]`, their positives `[n, d]`, and candidates `[m, d]` weighted by the rules."""

    anchors: Tensor
    positives: Tensor
    candidates: Tensor
    rules: Sequence[Rule] = ()
    symmetric: bool = False
    """Whether the candidates are the anchors, and the weights the same from either end."""
    coarse: bool = False
    """Whether similarities may be rounded to bf16."""

    def positive_similarity(self) -> Tensor:
        return (self.anchors * self.positives).sum(1)

    def normalised(self) -> "Terms":
        anchors = unit_rows(self.anchors)
        candidates = anchors if self.candidates is self.anchors else unit_rows(self.candidates)
        return Terms(anchors, unit_rows(self.positives), candidates, *self[3:])

    def first(self, count: int) -> "Terms":
        """The first anchors, against all the candidates."""
        if len(self.anchors) <= count:
            return self
        return Terms(self.anchors[:count], self.positives[:count], self.candidates, self.rules)

    def collapsed(self) -> "Terms":
        """As if every record had the same embedding."""
        anchors, positives, candidates = (rows.new_ones(len(rows), 1) for rows in self[:3])
        return Terms(anchors, positives, candidates, self.rules, self.symmetric)


class AnchorLosses(NamedTuple):
    values: Tensor
    counted: Tensor
    """False for an anchor with no negatives, which adds nothing to the loss."""

    def sum(self) -> Tensor:
        return self.values.where(self.counted, 0).sum()
