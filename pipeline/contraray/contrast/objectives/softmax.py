"""Objectives that pick the positive out of the negatives with a softmax."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from contraray.contrast.kernel import Rule, log_sum_exp, weighted_sum
from contraray.contrast.objectives.terms import AnchorLosses, Terms


def decoupled(terms: Terms, scale: float | Tensor, unit: bool = True) -> AnchorLosses:
    """`log Σ_n w_n·e^{s(a,n)/τ} − s(a,p)/τ`, where `scale` is `1/τ` (Yeh et al. 2022)."""
    candidates = None if terms.symmetric else terms.candidates
    negatives = log_sum_exp(terms.anchors, candidates, scale, terms.rules, unit, terms.coarse)
    return AnchorLosses(negatives - scale * terms.positive_similarity(), negatives != -math.inf)


def infonce(terms: Terms, scale: float | Tensor, unit: bool = True) -> AnchorLosses:
    """The same with the positive in the denominator too (van den Oord et al. 2018)."""
    values, counted = decoupled(terms, scale, unit)
    return AnchorLosses(F.softplus(values, threshold=40), counted)


def supervised(terms: Terms, scale: float | Tensor, same_group: Rule) -> AnchorLosses:
    """InfoNCE averaged, outside the log, over every positive in the group (Khosla et al. 2020)."""
    values, counted = infonce(terms, scale)
    rules = [*terms.rules, same_group]
    others, count = weighted_sum(lambda s, _: s, terms.anchors, terms.candidates, rules)
    own = terms.positive_similarity()
    return AnchorLosses(values + scale * (own - (own + others) / (1 + count)), counted)


def tuplet(terms: Terms) -> AnchorLosses:
    """`log(1 + Σ_n e^{a·n − a·p})`, on vectors that are not normalised (Sohn 2016)."""
    return infonce(terms, 1.0, unit=False)


def n_pair(terms: Terms, penalty: float) -> AnchorLosses:
    """The tuplet loss over the other pairs' positives, plus `penalty·(‖a‖² + ‖p‖²)/2`."""
    values, counted = tuplet(terms)
    lengths = torch.cat([terms.anchors, terms.positives], dim=1).square().sum(1)
    return AnchorLosses(values + penalty / 2 * lengths, counted)
