"""What a night finds when it starts, and every choice that it makes from that."""

from dataclasses import dataclass

from app.encoding.bases import ensure_base
from app.encoding.decoding.decode import LATEST_RULES
from app.encoding.reading import Reading, without_whole
from app.encoding.version_files import VersionFiles, read_version
from app.learning.networks.network import Network
from app.learning.recipes import AnySwrlOptions, PixelsOptions, SleepOptions
from app.operations.nights import NightRequest, refuse_rebuild_without_images
from app.store.database import Store
from app.store.fallback import open_last_good
from app.store.queries import reread_classifier
from app.store.tables import Row
from worker.night.attempt import Superseded


@dataclass(frozen=True, kw_only=True)
class Start:
    """The classifier as the night finds it."""

    night: Row
    request: NightRequest
    classifier: Row
    active: Row
    active_files: VersionFiles

    @property
    def backbone(self) -> str:
        return self.request.backbone or self.active.backbone

    @property
    def options(self) -> SleepOptions | PixelsOptions:
        return self.request.method_options(self.backbone, keep_images=self.classifier.keep_images)

    @property
    def method(self) -> str:
        return "swrl" if isinstance(self.options, AnySwrlOptions) else "sleep"

    @property
    def needs_no_comparison(self) -> bool:
        """A rebuild is the user's decision, and anything is better than raw pixels. Both are judged if they can be."""
        return self.request.is_rebuild or self.active.copies_images


@dataclass(frozen=True, kw_only=True)
class Plan:
    network: Network  # the night's own copy, which the method trains
    origin: VersionFiles  # where it was loaded from
    reading: Reading
    # The network gives the active version's templates. Otherwise every sample is new to it, and is encoded first.
    continues: bool


def read_start(store: Store, night: Row) -> Start:
    request = NightRequest.model_validate(night.request)
    active, files = open_last_good(
        store,
        night.classifier_id,
        lambda version: (version, read_version(store.blobs, version.folder, version.manifest_sha256)),
    )
    with store.read() as connection:
        classifier = reread_classifier(connection, night.classifier_id)
        if classifier.active_version != active.number:
            raise Superseded
        if request.is_rebuild:
            refuse_rebuild_without_images(connection, classifier)
    return Start(night=night, request=request, classifier=classifier, active=active, active_files=files)


def plan_night(store: Store, start: Start, *, has_every_image: bool) -> Plan:
    """A classifier that has all its images moves to the latest features and decoding, and to its `input_size`."""
    input_size = start.classifier.settings["input_size"]
    origin = ensure_base(store, start.backbone, input_size) if start.request.is_rebuild else start.active_files
    network = origin.load_network()
    if has_every_image:
        network.renew(input_size)
    rules = LATEST_RULES if has_every_image else start.active.decoding_rules
    reading = Reading(without_whole(start.request.crop or start.active.crop), rules)
    is_same_network = origin.key == start.active_files.key and network.describe() == origin.description
    return Plan(
        network=network,
        origin=origin,
        reading=reading,
        continues=is_same_network and reading == Reading.of(start.active),
    )
