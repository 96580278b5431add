"""Making ripples for samples: from their images while those are still there, and otherwise from their templates."""

from dataclasses import replace

import torch
from torch import Tensor

from app.learning.networks.pixels import ConvolutionalVae
from app.learning.recipes import SwrlOptions
from app.learning.rows import fair_share, rows_by_label, spread_evenly
from worker.methods.contract import Past, Run
from worker.methods.swrl.cortex import Cortex
from worker.methods.swrl.memory import circles_of
from worker.methods.swrl.ripples import Ripples
from worker.methods.swrl.shaping import measure_levels, shape
from worker.methods.swrl.words import FEWEST_AVERAGED

MOST_SKETCHED = 1024  # a night, unless that leaves a label none; each costs two thirds of encoding its image
HELD_OUT_PER_LABEL = 8  # a night; the gate needs 3 to see that one label is forgotten
PATCHES_PER_WORD = 16  # on average; with fewer, a word would come closer to a copy of one image's patch
MOST_WORDS_PER_LABEL = 256  # a night; as many as an image has patches
FEWEST_DREAMT = 128  # however few the labels; a handful would not show the drift map how their samples vary


def sketch(cortex: Cortex, past: Past, rows: Tensor, options: SwrlOptions, run: Run) -> Ripples:
    """Make ripples for a fair choice of these `rows` of the past, which have images."""
    is_pixels, per_label = isinstance(cortex.network, ConvolutionalVae), options.ripples_per_label
    if is_pixels:
        per_label = max(per_label, FEWEST_DREAMT // len(past.labels[rows].unique()))
    roles = (rows[~past.held_out[rows]], per_label), (rows[past.held_out[rows]], HELD_OUT_PER_LABEL)
    rows = torch.cat([part[spread_evenly(past.labels[part], most)] for part, most in roles if len(part)])
    circles = circles_of(past)
    rows = rows[fair_share(circles[rows], max(MOST_SKETCHED, len(circles[rows].unique())), run.generator)]
    if is_pixels:
        return _dreamt(cortex, past, rows, options.ripple_steps, run)

    by_circle: list[Ripples] = []
    for places in rows_by_label(circles[rows]):
        run.progress(sum(map(len, by_circle)) / len(rows))
        exact = cortex.as_ripples(past.keys[rows[places]], cortex.observe(past.images(rows[places])))
        word_count = max(1, min(MOST_WORDS_PER_LABEL, exact.cells.numel() // PATCHES_PER_WORD))
        by_circle.append(exact.averaged(word_count, exact.cells.numel() // FEWEST_AVERAGED, run.generator))
    return replace(Ripples.joined(by_circle), is_shaped=torch.zeros(len(rows), dtype=torch.bool))


def _dreamt(cortex: Cortex, past: Past, rows: Tensor, steps: int, run: Run) -> Ripples:
    """`pixels` has no trunk whose patches could be averaged. Its ripples start as dreams, and are then shaped."""
    assert isinstance(cortex.network, ConvolutionalVae)
    hidden = cortex.observe(past.images(rows))
    mu = cortex.encode(hidden)
    with torch.no_grad():
        dreams = cortex.network.decoder(mu).sigmoid()
    return cortex.as_ripples(past.keys[rows], shape(cortex, dreams, mu, measure_levels(cortex, hidden), steps, run))
