"""What a share among some samples says of the share among all images."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

BOTH_SIDES_Z, ONE_SIDE_Z = 1.96, 1.645  # for 95%


@dataclass(frozen=True)
class Rate:
    share: float
    worth: float  # in independent samples

    @classmethod
    def of(cls, hits: Sequence[bool], groups: Sequence[Hashable]) -> Self:
        """The samples of a group are taken to stand or fall together, so a few large groups are worth little (Kish)."""
        return cls.of_counts(sum(hits), len(hits), sum(size**2 for size in Counter(groups).values()))

    @classmethod
    def of_counts(cls, hits: float, count: float, squared_group_sizes: float) -> Self:
        return cls(hits / count, count**2 / squared_group_sizes) if count else cls(0.0, 0.0)

    @classmethod
    def mean(cls, rates: Sequence[Rate]) -> Self:
        """Every one counts alike, so those of few samples decide how sure the mean is."""
        if not rates:
            return cls(0.0, 0.0)
        return cls(
            sum(rate.share for rate in rates) / len(rates), len(rates) ** 2 / sum(1 / rate.worth for rate in rates)
        )

    def interval(self, z: float = BOTH_SIDES_Z) -> tuple[float, float]:
        """Wilson's, which stays honest near 0 and 1."""
        if not self.worth:
            return 0.0, 1.0
        prior = z**2 / self.worth
        centre = (self.share + prior / 2) / (1 + prior)
        spread = math.sqrt(prior * self.share * (1 - self.share) + prior**2 / 4) / (1 + prior)
        return round(max(0.0, centre - spread), 4), round(min(1.0, centre + spread), 4)

    @property
    def at_most(self) -> float:
        return self.interval(ONE_SIDE_Z)[1]


def samples_to_show(at_most: float) -> int:
    """Return how many independent samples without a single hit show that the share is at most this."""
    return math.ceil(ONE_SIDE_Z**2 * (1 - at_most) / at_most)
