"""What a candidate will answer from: the samples' templates, and the good parts' patches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched

import torch
from torch import Tensor
from torch.nn.functional import pad

from app.encoding.encoder import Encoded, Encoder
from app.encoding.patches import pack_patches, packed_summaries
from app.errors import NightschoolError
from app.learning.networks.pooling import comparable
from worker.methods.contract import Candidate
from worker.night.images import NightImages
from worker.night.snapshot import Snapshot

ENCODED_AT_ONCE = 128  # between reports of progress
MOST_COMPARED = 32  # images that show how patches have moved: 8,192 patches for 384 unknowns a channel
PATCH_RIDGE = 0.01  # in mean variances of a channel; it favours no move


@dataclass(kw_only=True)
class Encoding:
    """Encodes a night's images as the candidate will be served, and counts them towards the progress."""

    encoder: Encoder
    images: NightImages
    progress: Callable[[float], None]
    total: int
    done: int = field(default=0, init=False)

    def __call__(self, sample_ids: Sequence[str], *, with_patches: bool = False) -> Iterator[Encoded]:
        for part in batched(sample_ids, ENCODED_AT_ONCE, strict=False):
            self.progress(min(1, self.done / self.total))
            self.done += len(part)
            yield self.images.encode(self.encoder, part, with_patches=with_patches)


def encode_samples(snapshot: Snapshot, candidate: Candidate, encode: Encoding) -> tuple[Tensor, dict[str, bytes]]:
    """Return every row's template, and the patches of the good parts that have an image, by sample id."""
    files, patches = encode.encoder.files, dict[str, bytes]()
    templates = torch.zeros(len(snapshot.sample_ids), 2, len(files.manifest["probe"]), dtype=torch.float16)
    is_carried = ~snapshot.has_image | candidate.carries_all
    is_inspected = snapshot.needs_patches & snapshot.kept & snapshot.has_image & files.is_pretrained
    if (others := ~is_carried & ~is_inspected).any():
        templates[others] = torch.cat([encoded.templates for encoded in encode(snapshot.ids_where(others))])
    if good_ids := snapshot.ids_where(is_inspected):
        found = [
            (encoded.templates, packed_summaries(encoded.patches)) for encoded in encode(good_ids, with_patches=True)
        ]
        templates[is_inspected] = torch.cat([part for part, _ in found])
        patches = dict(zip(good_ids, (summary for _, part in found for summary in part), strict=True))
    if is_carried.any():
        assert candidate.carried is not None
        templates[is_carried] = candidate.carried[is_carried].half()
    if not templates.isfinite().all():
        raise NightschoolError("The new version's templates are not finite. The active version is unchanged.")
    return templates, patches


def carry_patches(stored: dict[str, Tensor], snapshot: Snapshot, active: Encoder, encode: Encoding) -> dict[str, bytes]:
    """Move the `stored` patches of erased good parts as the patches of the images that are still there have moved."""
    held = sorted(snapshot.has_image.nonzero()[:, 0].tolist(), key=lambda row: bool(snapshot.needs_patches[row]))
    if compared := snapshot.ids_of(torch.tensor(held[-MOST_COMPARED:], dtype=torch.long)):
        before, after = (
            comparable(encode.images.encode(encoder, compared, with_patches=True).patches).flatten(0, 1)
            for encoder in (active, encode.encoder)
        )
        scatter = before.T @ before
        scatter.diagonal().add_(PATCH_RIDGE * scatter.diagonal().mean() + 1e-9)
        move = torch.linalg.solve(scatter, before.T @ (after - before))
        move = pad(move, (0, 1, 0, 1))  # the radii stay
        stored = {sample_id: summary + summary @ move for sample_id, summary in stored.items()}
    return {sample_id: pack_patches(summary) for sample_id, summary in stored.items()}
