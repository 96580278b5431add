"""What the server answers. The manual's page on the HTTP API explains each field.

Long lists are left out when an object is printed, so that it reads well in a REPL.
"""

from dataclasses import field
from datetime import date, datetime
from typing import Any

from nightschool.records import Record

Interval = tuple[float, float]  # holds the true share with 95% certainty
Metadata = dict[str, Any] | None


class Candidate(Record):
    label: str
    confidence: float


class Neighbor(Record):
    sample_id: str
    label: str
    similarity: float
    external_id: str | None
    metadata: Metadata


class Prediction(Record):
    label: str | None  # none if the image is unknown
    confidence: float
    novelty: float
    id: str | None
    version: int = field(repr=False)
    like_taught: bool = field(repr=False)
    sample_id: str | None = field(repr=False)
    candidates: list[Candidate] = field(repr=False)
    neighbors: list[Neighbor] = field(repr=False)
    heatmap: list[list[float]] | None = field(repr=False)
    crop: list[float] | None = field(repr=False)


class Taught(Record):
    id: str
    label: str | None
    split: str
    duplicate: bool
    is_new: bool = field(repr=False)
    label_id: str | None = field(repr=False)


class Alias(Record):
    external_id: str | None
    metadata: Metadata


class Sample(Record):
    id: str
    label: str | None
    split: str
    external_id: str | None
    metadata: Metadata
    also_sent_as: list[Alias] = field(repr=False)
    media_type: str = field(repr=False)
    has_image: bool = field(repr=False)
    captured: bool = field(repr=False)
    held_out: bool | None = field(repr=False)
    created_at: datetime = field(repr=False)


class Deleted(Record):
    count: int
    night_id: str | None = None


class Label(Record):
    name: str
    sample_count: int
    test_count: int
    strictness: float | None
    archived: bool
    id: str


class Summary(Record):
    """A classifier's settings and counts."""

    name: str
    version: int
    sample_count: int
    test_count: int
    label_count: int
    backbone: str
    strictness: float
    normal_label: str | None
    last_version: int = field(repr=False)
    waiting_version: int | None = field(repr=False)
    images_held: int = field(repr=False)
    keep_images: bool = field(repr=False)
    input_size: int | None = field(repr=False)
    crop: list[float] | None = field(repr=False)
    k: int | None = field(repr=False)
    promote: str = field(repr=False)
    test_veto: bool = field(repr=False)
    capture_below: float | None = field(repr=False)
    created_at: datetime = field(repr=False)


class LabelInsight(Record):
    name: str
    sample_count: int
    groups: int
    tested: int
    accuracy: float | None
    interval: Interval
    needs_samples: bool
    id: str = field(repr=False)


class Confusion(Record):
    label: str
    answered: str
    count: int


class Suspect(Record):
    sample_id: str
    label: str
    suggested_label: str
    confidence: float


class Twin(Record):
    label_id: str
    label: str
    merge_into: str


class Insight(Record):
    version: int
    accuracy: float | None
    interval: Interval
    doubt: str | None
    examined: int
    labels: list[LabelInsight] = field(repr=False)
    confusions: list[Confusion] = field(repr=False)
    suspects: list[Suspect] = field(repr=False)
    twins: list[Twin] = field(repr=False)
    up_to_date: bool = field(repr=False)


class Waiting(Record):
    sample_id: str
    suggested_label: str | None
    novelty: float
    candidates: list[Candidate] = field(repr=False)
    external_id: str | None = field(repr=False)
    metadata: Metadata = field(repr=False)
    created_at: datetime = field(repr=False)


class Feedback(Record):
    id: str
    label: str
    was_right: bool
    sample_id: str | None


class Logged(Record):
    id: str
    label: str | None
    confidence: float
    novelty: float
    feedback: str | None
    version: int = field(repr=False)
    first_candidate: str = field(repr=False)
    sample_id: str | None = field(repr=False)
    created_at: datetime = field(repr=False)


class Figures(Record):
    predictions: int
    unknown: int
    feedback: int
    accuracy: float | None
    interval: Interval


class DayFigures(Figures):
    day: date


class VersionFigures(Figures):
    version: int


class Drift(Record):
    detected: bool
    since: datetime | None
    scores: dict[str, float] | None


class Stats(Figures):
    drift: Drift
    by_day: list[DayFigures] = field(repr=False)
    by_version: list[VersionFigures] = field(repr=False)


class Night(Record):
    id: str
    classifier: str
    state: str
    version: int | None
    reason: str | None
    method: str = field(repr=False)
    progress: float = field(repr=False)
    report: dict[str, Any] | None = field(repr=False)
    due_at: datetime | None = field(repr=False)
    created_at: datetime = field(repr=False)
    started_at: datetime | None = field(repr=False)
    finished_at: datetime | None = field(repr=False)


class Readiness(Record):
    can_sleep: bool
    reason: str | None


class Schedule(Record):
    cron: str
    timezone: str
    method: str
    next_run: datetime


class Version(Record):
    number: int
    active: bool
    backbone: str
    reason: str | None
    crop: list[float] | None = field(repr=False)
    night_id: str | None = field(repr=False)
    must_forget: bool = field(repr=False)
    report: dict[str, Any] | None = field(repr=False)
    created_at: datetime = field(repr=False)
    activated_at: datetime | None = field(repr=False)


class Point(Record):
    sample_id: str
    label: str
    x: float
    y: float


class Dream(Record):
    sample_id: str
    label: str
    image: str = field(repr=False)  # a data URL


class Accuracy(Record):
    count: int
    accuracy: float | None
    interval: Interval


class LabelResult(Record):
    label: str
    count: int
    recall: float | None
    interval: Interval
    precision: float | None
    unknown: int


class Mistake(Record):
    sample_id: str
    label: str
    answered: str
    confidence: float
    novelty: float


class CurvePoint(Record):
    strictness: float
    unknown: float
    wrong: float | None


class Evaluation(Accuracy):
    version: int
    groups: int
    unknown: int
    like_taught: int
    like_taught_ids: list[str] = field(repr=False)
    without_like_taught: Accuracy = field(repr=False)
    labels: list[LabelResult] = field(repr=False)
    confusions: list[Confusion] = field(repr=False)
    mistakes: list[Mistake] = field(repr=False)
    curve: list[CurvePoint] = field(repr=False)


class Comparison(Record):
    verdict: str
    own: Accuracy
    other: Accuracy
    count: int = field(repr=False)
    like_taught: int = field(repr=False)
    only_right: list[str] = field(repr=False)
    only_other_right: list[str] = field(repr=False)


class Threshold(Record):
    strictness: float | None
    unknown: float | None
    reason: str
    overriding_labels: list[str]


class Rights(Record):
    scope: str
    classifiers: list[str] | None
    neighbor_details: bool


class Key(Rights):
    id: str
    name: str | None
    created_at: datetime = field(repr=False)
    last_used_at: datetime | None = field(repr=False)


class CreatedKey(Key):
    key: str = field(repr=False)  # so that it reaches no log by accident


class Webhook(Record):
    id: str
    url: str
    events: list[str] | None
    classifiers: list[str] | None
    created_at: datetime = field(repr=False)


class CreatedWebhook(Webhook):
    secret: str = field(repr=False)


class Delivery(Record):
    id: str
    type: str
    classifier: str | None
    has_arrived: bool
    attempts: int
    outcome: str | None
    due_at: datetime | None = field(repr=False)
    created_at: datetime = field(repr=False)
