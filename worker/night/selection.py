"""Which of a label's samples a night attends to, when there are more than its budget."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.rows import rows_by_label

SKETCH_WIDTH = 128  # of the random projection in which samples are compared; a cosine is then right to about 0.1


def rank_samples(mu: Tensor, labels: Tensor, corrected_at: Tensor, *, budget: int, depth: int) -> Tensor:
    """Rank rows (oldest first) within their labels; ranks from `depth` on are not told apart.

    `corrected_at` is the number of the change that corrected a row, and 0 for any other.
    The newest corrections and the newest samples come first, up to a quarter of the `budget` each. The others are
    drawn by their squared distance from all that came before, which covers their variety without preferring outliers.
    """
    ranks = torch.full_like(labels, depth)
    generator = torch.Generator().manual_seed(0)
    sketch = torch.randn(mu.shape[1], SKETCH_WIDTH, generator=generator)
    for rows in rows_by_label(labels):
        if len(rows) <= budget:
            ranks[rows] = torch.arange(len(rows))
            continue
        units = normalize(mu[rows].float() @ sketch, dim=1)
        newest = list(reversed(range(len(rows))))
        changes = corrected_at[rows].tolist()
        corrections = sorted((row for row in newest if changes[row]), key=lambda row: -changes[row])
        favoured = corrections[: budget // 4] + newest[: budget // 4]
        order = list(dict.fromkeys(favoured))
        distances = (1 - units @ units[order].T).amin(dim=1).clamp(min=1e-6)
        distances[order] = 0
        while len(order) < min(depth, len(rows)):
            order.append(row := int(torch.multinomial(distances**2, 1, generator=generator)))
            distances = torch.minimum(distances, (1 - units @ units[row]).clamp(min=1e-6))
            distances[row] = 0
        ranks[rows[order]] = torch.arange(len(order))
    return ranks
