"""What the stages of one night of SWRL share."""

import copy

import torch
from torch import Tensor

from app.learning.recipes import AnySwrlOptions
from app.learning.rows import fair_share
from worker.methods.contract import Lessons
from worker.methods.swrl.cortex import Cortex
from worker.methods.swrl.memory import rows_of
from worker.methods.swrl.ripples import Ripples


class Workspace:
    def __init__(self, cortex: Cortex, lessons: Lessons, options: AnySwrlOptions, generator: torch.Generator) -> None:
        self.cortex = cortex  # which the night trains
        self.starting = copy.deepcopy(cortex)  # which stays as the night found it
        self.lessons, self.past, self.options, self.generator = lessons, lessons.past, options, generator
        self.is_today = lessons.fresh & lessons.has_image
        self.today = self.is_today.nonzero()[:, 0]

    def past_rows(self, ripples: Ripples) -> Tensor:
        return rows_of(ripples.keys, self.past.keys)

    def lesson_rows(self, ripples: Ripples) -> Tensor:
        return rows_of(ripples.keys, self.lessons.keys)

    def choose(self, ripples: Ripples, count: int) -> Ripples:
        """Draw at most `count` of the ripples, fairly among their labels."""
        return ripples.select(fair_share(self.past.labels[self.past_rows(ripples)], count, self.generator))

    def top_mu(self, past_rows: Tensor) -> Tensor:
        """Return the share of these samples' templates that can drift."""
        return self.past.templates[past_rows, 0, self.cortex.trunk_width :].float()
