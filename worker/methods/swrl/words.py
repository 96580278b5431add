"""Words: averages of like patches, which stand for those patches in a ripple."""

from typing import NamedTuple

import torch
from torch import Tensor

from app.learning.rows import label_means

K_MEANS_ROUNDS = 4  # the words only have to cover the patches, since noise makes up for what they miss
FEWEST_AVERAGED = 4  # patches in a word, so that no word is a copy of one


class Words(NamedTuple):
    means: Tensor  # bfloat16 [words, channels]
    spreads: Tensor  # [words]: how far a channel of the word's patches lay from the mean, as a root mean square

    def at(self, numbers: Tensor) -> Words:
        return Words(self.means[numbers], self.spreads[numbers])


def merge(words: Words, uses: Tensor, count: int, generator: torch.Generator) -> tuple[Words, Tensor]:
    """Cluster `words` into at most `count`, and return those with the new number of each old word.

    `uses` [words] says how many patches each stands for. What merging takes from the means goes to the spreads.
    """
    points, uses = words.means.float(), uses.float()

    def nearest(centres: Tensor) -> Tensor:
        return (centres.square().sum(dim=1) - 2 * points @ centres.T).argmin(dim=1)

    def average(values: Tensor, clusters: Tensor) -> Tensor:
        cluster_count = int(clusters.max()) + 1
        weights = label_means(uses[:, None], clusters, cluster_count).clamp(min=1e-9)
        return label_means(values * uses[:, None], clusters, cluster_count) / weights

    clusters = nearest(points[torch.multinomial(uses, min(count, len(uses)), generator=generator)])
    for _ in range(K_MEANS_ROUNDS):
        clusters = nearest(average(points, clusters))
    sizes = clusters.bincount(weights=uses)
    # Members of small clusters join a larger one. No member leaves a larger one, so those stay large enough.
    is_large = sizes >= FEWEST_AVERAGED
    is_large[sizes.argmax()] = True
    joined = is_large.nonzero()[:, 0][nearest(average(points, clusters)[is_large])]
    clusters = clusters.where(is_large[clusters], joined).unique(return_inverse=True)[1]

    means = average(points, clusters)
    variances = words.spreads.square() + (points - means[clusters]).square().mean(dim=1)
    return Words(means.bfloat16(), average(variances[:, None], clusters)[:, 0].sqrt()), clusters
