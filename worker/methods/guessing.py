"""Guessing the labels of unlabelled images, so that a night can train on them. No guess is ever stored."""

import math

import torch
from torch import Tensor

from app.learning.evidence.calibration import calibrate
from app.learning.matching.adapter import fit_whitening
from app.learning.matching.scores import prototypes_of, score
from app.learning.networks.pretrained import PretrainedNetwork
from app.learning.rows import rows_by_label, spread_evenly
from worker.methods.contract import Lessons, Run
from worker.methods.encoding import encode

MOST_GUESSED = 2500  # the newest; each is encoded for every round of guesses
FEWEST_GUESSED = 20
KNOWN_ROWS = 1000  # labelled samples that the guesses go by, shared among the labels
REFITS = 3  # the guesses of a fourth hardly differ


def known_rows(lessons: Lessons) -> Tensor:
    return spread_evenly(lessons.labels, max(5, KNOWN_ROWS // (int(lessons.labels.max()) + 1)))


def familiar_rows(network: PretrainedNetwork, lessons: Lessons, run: Run) -> Tensor:
    """Return the unlabelled rows that the day would give a label. Images from elsewhere would teach nothing true."""
    unlabelled, known = lessons.unlabelled_rows[-MOST_GUESSED:], known_rows(lessons)
    if len(unlabelled) < FEWEST_GUESSED:
        return unlabelled[:0]
    size = network.backbone.view_size(network.input_size)
    encoded = encode(network, lessons.images, torch.cat([known, unlabelled]), run, size=size)[:, 0]
    (mu, queries), labels, fresh = (
        encoded.split([len(known), len(unlabelled)]),
        lessons.labels[known],
        lessons.fresh[known],
    )
    adapter = fit_whitening(mu, labels)
    _, distances = score(adapter, queries, mu, labels, fresh, label_count=int(labels.max()) + 1)
    familiar = unlabelled[calibrate(adapter, mu, labels, fresh, trained=~fresh).novelty(distances) <= 0.5]
    return familiar if len(familiar) >= FEWEST_GUESSED else familiar[:0]


def guess(network: PretrainedNetwork, lessons: Lessons, rows: Tensor, share: float, run: Run) -> tuple[Tensor, Tensor]:
    """Return the surest `share` of `rows` for each label, and their guessed labels."""
    known = known_rows(lessons)
    mu, queries = encode(network, lessons.images, torch.cat([known, rows]), run)[:, 0].split([len(known), len(rows)])
    chosen, guesses = surest_guesses(mu, lessons.labels[known], queries, share)
    return rows[chosen], guesses


def surest_guesses(mu: Tensor, labels: Tensor, queries: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Sure guesses show how a label varies better than its few samples do, so they refit the matching in turn."""
    chosen = guesses = labels[:0]
    for _ in range(REFITS):
        pooled, pooled_labels = torch.cat([mu, queries[chosen]]), torch.cat([labels, guesses])
        adapter = fit_whitening(pooled, pooled_labels)
        prototypes = prototypes_of(adapter.queries(pooled), pooled_labels, int(labels.max()) + 1)
        best = (adapter.queries(queries).directions @ prototypes.directions.T).topk(2)
        answers, leads = best.indices[:, 0], best.values[:, 0] - best.values[:, 1]
        chosen = torch.cat(
            [same[leads[same].topk(math.ceil(share * len(same))).indices] for same in rows_by_label(answers)]
        )
        guesses = answers[chosen]
    return chosen, guesses
