"""The bank of good patches that goes with one served version."""

import heapq
import zlib
from collections.abc import Collection, Sequence

from torch import Tensor

from app.encoding.encoder import Encoder
from app.encoding.patches import packed_summaries, read_patches, write_patches
from app.encoding.reading import Reading
from app.encoding.stored import read_uploads
from app.learning.evidence.inspection import fit_bank
from app.learning.matching.patch_bank import PatchBank
from app.learning.matching.support import Member, mu_of
from app.store.database import Store
from app.store.tables import Row

BANK_SAMPLES = 256  # their 8,192 patches are searched in under half the time that encoding an image takes
NEWEST_SAMPLES = 64  # of those, so that a whole request of good parts counts at once


def choose_for_bank(good: Collection[Member]) -> list[Member]:
    """Take the newest, and a draw of the others that changes little as samples come and go. Oldest first."""
    newest = heapq.nlargest(NEWEST_SAMPLES, good, key=lambda member: (member.change, member.sample_id))
    drawn = heapq.nsmallest(BANK_SAMPLES, good, key=lambda member: zlib.crc32(member.sample_id.encode()))
    chosen = list({member.sample_id: member for member in newest + drawn}.values())[:BANK_SAMPLES]
    return sorted(chosen, key=lambda member: member.sample_id)


class Inspector:
    """Not thread-safe, but each `bank` that it gives is never changed."""

    def __init__(self, store: Store, version: Row, encoder: Encoder) -> None:
        self._store, self._version, self._encoder = store, version, encoder
        self._summaries: dict[str, Tensor] = {}  # by sample id
        self._members: list[Member] = []
        self._fitted_ids: set[str] = set()
        self.bank: PatchBank | None = None

    def follow(self, good: Collection[Member]) -> None:
        """Bring the bank's patches up to date. Its axes and threshold wait for `fit`, unless its size is far off."""
        chosen = choose_for_bank(good) if self._encoder.files.is_pretrained else []
        known = self._summaries | self._load([member for member in chosen if member.sample_id not in self._summaries])
        self._members = [member for member in chosen if member.sample_id in known]
        summaries = {member.sample_id: known[member.sample_id] for member in self._members}
        if summaries.keys() == self._summaries.keys():
            return
        self._summaries = summaries
        if self.bank and len(self._fitted_ids) / 2 < len(summaries) < 2 * len(self._fitted_ids):
            self.bank = PatchBank(summaries.values(), self.bank.axes, self.bank.defect_distance)
        else:
            self.fit()

    def fit(self) -> None:
        if self._summaries.keys() != self._fitted_ids:
            self.bank = fit_bank(list(self._summaries.values()), mu_of(self._members)) if self._members else None
            self._fitted_ids = set(self._summaries)

    def _load(self, members: Sequence[Member]) -> dict[str, Tensor]:
        """A sample that was taught before its label became the normal one gets its patches now, if it has its image."""
        if not members:
            return {}
        version, channels = self._version, self._encoder.patch_channels
        found = read_patches(self._store, version, [member.sample_id for member in members], channels)
        lacking = [member.sample_id for member in members if member.has_image and member.sample_id not in found]
        for uploads in read_uploads(self._store, version.classifier_id, lacking):
            patches = self._encoder.encode(list(uploads.values()), Reading.of(version), with_patches=True).patches
            with self._store.write() as connection:
                write_patches(connection, version.id, dict(zip(uploads, packed_summaries(patches), strict=True)))
        return found | read_patches(self._store, version, lacking, channels)
