"""Contrastive losses: draw a label's samples together, and push other labels away."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

TEMPERATURE = 0.1


def _pairs(labels: Tensor) -> tuple[Tensor, Tensor]:
    others = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    return (labels[:, None] == labels) & others, others


def margin_loss(mu: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The sleep paper's Eq. 17 over a batch [rows, width], reading its `y` as "same label" and its N as the pairs."""
    same, others = _pairs(labels)
    squared = (mu[:, None] - mu).square().sum(dim=2)
    return (squared.where(same, (margin - squared).relu()) * others).sum() / others.sum()


def cosine_loss(mu: Tensor, labels: Tensor) -> Tensor:
    """The supervised contrastive loss. Unlike Eq. 17 it works on cosine, which is what the day matches by."""
    same, others = _pairs(labels)
    units = normalize(mu, dim=1)
    shares = (units @ units.T / TEMPERATURE).masked_fill(~others, -1e4).log_softmax(dim=1)
    partners = same.sum(dim=1)
    return -((shares * same).sum(dim=1) / partners.clamp(min=1)).sum() / (partners > 0).sum().clamp(min=1)
