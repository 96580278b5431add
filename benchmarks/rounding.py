"""What serving in 8-bit integers loses by day, against the same version in float32.

The product has no setting for that, so both are matched here, by the server's own code. A name is a zip or a folder.
"""

import argparse
from contextlib import closing
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from app.encoding.bases import ensure_base
from app.encoding.decoding.decode import Upload
from app.encoding.encoder import Encoder
from app.encoding.reading import Reading
from app.encoding.runtimes.hardware import Hardware
from app.encoding.version_files import VersionFiles
from app.learning.day import Day, fit_adapter
from app.learning.evidence.calibration import calibrate
from app.learning.matching.scores import score
from benchmarks.harness import Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import load, shots
from benchmarks.metrics import auroc
from benchmarks.server import Server

SHARES = 5  # for novelty, each such share of the labels is left untaught in turn


def judged(files: VersionFiles, mu: Tensor, labels: Tensor, is_asked: Tensor) -> tuple[float, float]:
    """Return the top-1 and the AUROC of novelty, in %."""

    def answers(is_taught: Tensor) -> tuple[Tensor, Tensor]:
        fresh = torch.ones(int(is_taught.sum()), dtype=torch.bool)
        day = Day(
            mu=mu[is_taught],
            labels=labels[is_taught],
            fresh=fresh,
            has_image=~fresh,
            images=torch.empty_like,
            network=files.load_network,
        )
        adapter = fit_adapter(files.description, day, None)
        scores, signs = score(adapter, mu[is_asked], day.mu, day.labels, fresh, label_count=int(labels.max()) + 1)
        return scores.argmax(dim=1), calibrate(adapter, day.mu, day.labels, fresh, ~fresh).novelty(signs)

    areas = []
    for share in range(SHARES):
        is_untaught = labels % SHARES == share
        novelty, is_strange = answers(~is_asked & ~is_untaught)[1], is_untaught[is_asked]
        known, strange = ([{"novelty": value} for value in novelty[own].tolist()] for own in (~is_strange, is_strange))
        areas.append(auroc(known, strange))
    return 100 * float((answers(~is_asked)[0] == labels[is_asked]).float().mean()), sum(areas) / SHARES


def compare(server: Server, data: Path, seed: int, *, file: str, arguments: argparse.Namespace) -> Figures:
    taught, asked = shots(load(data / file, "train"), arguments.per_label, seed), load(data / file, "test")
    with closing(server.open_store()) as store:
        files = ensure_base(store, server.settings.backbone, None)
    encoder, network = Encoder(files, Hardware("cpu", server.settings.threads)), files.load_network()
    names = sorted({sample.label for sample in taught})
    labels = torch.tensor([names.index(sample.label) for sample in taught + asked])
    is_asked = torch.arange(len(labels)) >= len(taught)
    uploads, reading = [Upload("", sample.image) for sample in taught + asked], Reading(None)
    with torch.no_grad():
        exact = torch.cat([network(torch.tensor(reading.pixels(one, encoder.input_size))[None]) for one in uploads])
    figures = {}
    for name, templates in (("in floats", exact), ("as served", encoder.encode(uploads, reading).templates)):
        figures[f"top-1 {name}"], figures[f"AUROC {name}"] = judged(files, templates[:, 0], labels, is_asked)
    return figures


def more_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--per-label", type=int, default=10, help="samples to teach")


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, ["eurosat.zip", "magnets.zip", "pacs.zip", "grocery.zip"], more=more_arguments)
    runs = {file: partial(compare, file=file, arguments=arguments) for file in arguments.names}
    print_table("Set", run_all(runs, arguments))
