"""What a night tells its user afterwards."""

from dataclasses import asdict
from typing import Any

from app.encoding.runtimes.hardware import Hardware, peak_megabytes
from app.learning.matching.adapter import Variation
from worker.methods.contract import Candidate
from worker.night.gate import Verdict
from worker.night.plan import Start
from worker.night.snapshot import Snapshot


def report_of(
    start: Start,
    snapshot: Snapshot,
    candidate: Candidate,
    variation: Variation | None,
    verdict: Verdict,
    hardware: Hardware,
    seconds: float,
) -> dict[str, Any]:
    return {
        "request": start.request.model_dump(),
        "method": start.method,
        "options": asdict(start.options),
        "device": hardware.name,
        "from_version": start.active.number,
        "input_size": candidate.network.input_size,
        "samples": {
            "trained": candidate.is_trained * int(snapshot.training.sum()) + candidate.unlabelled_count,
            "unlabelled": variation.row_count if variation else candidate.unlabelled_count,
            "held_out": int(snapshot.held_out.sum()),
            "new": int(snapshot.fresh.sum()),
            "without_image": int((~snapshot.has_image).sum()),
            "templates": int(snapshot.kept.sum()),
        },
        "training": candidate.notes,
        "gate": verdict.findings,
        "peak_megabytes": peak_megabytes(),
        "seconds": round(seconds, 1),
    }
