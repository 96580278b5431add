"""Learning from unlabelled images how much the images of one label vary.

A few samples hardly show that, and the adapter needs it. Guessed labels are good enough to show it, and are then
thrown away, so that no guess can ever be answered, or stand against a correction.
"""

import math

import torch
from torch import Tensor

from app.learning.evidence.calibration import calibrate
from app.learning.matching.adapter import Adapter, Variation
from app.learning.matching.scores import prototypes_of, score
from app.learning.rows import label_means, rows_by_label, spread_evenly

SUREST_SHARES = (0.4, 0.6, 0.8)  # of each label's guesses, by round. The last fifth is wrong too often to help.
FEWEST_GUESSED = 20  # fewer change nothing that the gate could measure
LABELLED_ROWS, FEWEST_PER_LABEL = 2000, 5  # that the guesses go by, which bounds the time
RANK = 384  # of the stored scatter; on splits of the training sets, keeping all of it gains nothing


def learn_variation(adapter: Adapter, mu: Tensor, labels: Tensor, unlabelled: Tensor) -> Variation | None:
    """`adapter` is fitted to the labelled `mu`. Returns nothing if too few of the `unlabelled` look like any label."""
    labels = labels.unique(return_inverse=True)[1]
    label_count = int(labels.max()) + 1
    rows = spread_evenly(labels, max(FEWEST_PER_LABEL, LABELLED_ROWS // label_count))
    mu, labels = mu[rows].float(), labels[rows]
    familiar = unlabelled[_is_familiar(adapter, mu, labels, unlabelled)].float()
    if len(familiar) < FEWEST_GUESSED:
        return None
    chosen, guesses = _surest_guesses(adapter, mu, labels, familiar)
    pooled, pooled_labels = torch.cat([mu, familiar[chosen]]), torch.cat([labels, guesses])
    residuals = pooled - label_means(pooled, pooled_labels, label_count)[pooled_labels]
    leading = torch.linalg.eigh(residuals @ residuals.T).eigenvectors[:, -RANK:]
    # The adapter counts the labelled rows itself. They stay in, as they show where each prototype is off its label.
    return Variation((leading.T @ residuals * (len(chosen) / len(pooled)) ** 0.5).half(), len(chosen))


def _is_familiar(adapter: Adapter, mu: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
    """Images from elsewhere would teach nothing true."""
    everyone = torch.ones_like(labels, dtype=torch.bool)
    _, signs = score(adapter, queries, mu, labels, everyone, label_count=int(labels.max()) + 1)
    return signs.distance <= calibrate(adapter, mu, labels, everyone, trained=~everyone).unknown_distance


def _surest_guesses(adapter: Adapter, mu: Tensor, labels: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Return rows of the `queries` and their guessed labels. Each round's guesses improve the next round's adapter."""
    chosen = guesses = labels[:0]
    for share in SUREST_SHARES:
        pooled, pooled_labels = torch.cat([mu, queries[chosen]]), torch.cat([labels, guesses])
        fitted = adapter.refit(pooled, pooled_labels) if len(chosen) else adapter
        prototypes = prototypes_of(fitted.queries(pooled), pooled_labels, int(labels.max()) + 1)
        products = fitted.queries(queries).directions @ prototypes.directions.T * prototypes.lengths
        squared_lengths = prototypes.lengths.square().expand_as(products).clone()
        # Take each guess out of its own prototype, or a wrong one would confirm itself.
        squared_lengths[chosen, guesses] += 1 - 2 * products[chosen, guesses]
        products[chosen, guesses] -= 1
        best = (products / squared_lengths.clamp(min=1e-9).sqrt()).topk(2)
        answers, leads = best.indices[:, 0], best.values[:, 0] - best.values[:, 1]
        surest = (rows[leads[rows].topk(math.ceil(share * len(rows))).indices] for rows in rows_by_label(answers))
        chosen = torch.cat(list(surest))
        guesses = answers[chosen]
    return chosen, guesses
