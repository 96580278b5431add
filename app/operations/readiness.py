"""Whether a night has enough to learn from and to be judged by, and if not, what to add. This needs no torch."""

from collections import Counter
from collections.abc import Mapping
from itertools import count

import sqlalchemy as sa

from app.errors import NightschoolError
from app.operations.nights import NightRequest
from app.store.database import Store
from app.store.queries import active_version, reread_classifier
from app.store.reports import mention
from app.store.tables import samples

HELD_OUT_SHARE = 0.2  # of a label's groups: the usual balance between a surer test and more to train on
FEWEST_TO_SPARE_ONE = 3  # groups of a label
FEWEST_HELD_OUT = 6  # groups; with fewer, even a candidate that gains on all of them could be lucky
FEWEST_INITIAL_IMAGES = 20  # for `pixels` to learn to redraw from; only a floor, since it needs far more to do well


class Skipped(NightschoolError):
    pass


def held_out_share(group_count: int) -> int:
    """Return how many of a label's groups are to be held out."""
    return max(1, round(HELD_OUT_SHARE * group_count)) if group_count >= FEWEST_TO_SPARE_ONE else 0


def is_enough_to_judge(held_out: Mapping[str, int]) -> bool:
    return sum(held_out.values()) >= FEWEST_HELD_OUT and sum(map(bool, held_out.values())) >= 2


def check_counts(store: Store, classifier_id: str, request: NightRequest) -> None:
    """Skip a night at once if it would lack samples even with no near-duplicates among them."""
    if request.is_rebuild:
        return
    with store.read() as connection:
        active = active_version(connection, reread_classifier(connection, classifier_id))
        tally = sa.select(
            samples.c.label_id,
            sa.func.count().label("total"),
            sa.func.count().filter(samples.c.held_out).label("held_out"),
            sa.func.count().filter(samples.c.has_image).label("images"),
        )
        rows = connection.execute(
            tally.where(samples.c.classifier_id == classifier_id, ~samples.c.is_test).group_by(samples.c.label_id)
        ).all()
    labelled = [row for row in rows if row.label_id is not None]
    if not active.copies_images:
        held_out = {row.label_id: max(row.held_out, held_out_share(row.total)) for row in labelled}
        require_labels({row.label_id: row.total for row in labelled}, held_out, gate=request.gate)
    elif any(row.images < row.total for row in labelled):
        raise Skipped("Some images were erased before the first night. Delete those samples, then teach them anew.")
    elif (lacking := FEWEST_INITIAL_IMAGES - sum(row.images for row in rows)) > 0:
        raise Skipped(f"Add {lacking} more images, with or without labels, and it can sleep. Thousands are best.")


def require_labels(groups: Mapping[str, int], held_out: Mapping[str, int], *, gate: bool) -> None:
    """Both mappings count groups of near-duplicates by label id."""
    if len(groups) < 2:
        raise Skipped("A night needs two labels to tell apart. Teach 15 photos each of two, and it can sleep.")
    if gate and not is_enough_to_judge(held_out):
        wanted = [f"{more} more of {mention(label_id)}" for label_id, more in photos_to_add(groups, held_out).items()]
        raise Skipped(f"Add photos, and it can sleep: {', '.join(wanted)}. Near-copies count as one, so vary them.")


def photos_to_add(groups: Mapping[str, int], held_out: Mapping[str, int]) -> Counter[str]:
    """Add to whichever label gains a held-out group for the fewest photos, until there are enough.

    Among equals the smallest label comes first. The advice does not depend on the order of the mappings.
    """
    added, held = Counter[str](), dict(held_out)

    def cost(label_id: str) -> int:
        has = groups[label_id] + added[label_id]
        return next(more for more in count(1) if held_out_share(has + more) > held[label_id])

    while not is_enough_to_judge(held):
        needs_second_label = sum(map(bool, held.values())) == 1
        candidates = [label_id for label_id in groups if not (needs_second_label and held[label_id])]
        cheapest = min(candidates, key=lambda label_id: (cost(label_id), groups[label_id], label_id))
        added[cheapest] += cost(cheapest)
        held[cheapest] += 1
    return added
