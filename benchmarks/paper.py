"""The sleep paper's Tables 2 to 4 on MNIST, for its recipe and for ours, and its Figure 3 as dreams.png."""

from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from PIL import Image

from app.encoding.decoding.decode import Upload, decode
from app.encoding.version_files import read_version
from app.learning.matching.elbo_adapter import fit_elbo_adapter
from app.learning.networks.elbo import draw
from app.learning.networks.pixels import ConvolutionalVae
from app.store.blobs import MANIFEST, Blobs, sha256_of
from benchmarks.harness import Benchmark, Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import Sample, load, shots
from benchmarks.server import Server

DIGITS = "0123456789"
STAGES = ("day 1", "night 1", "day 2", "night 2")
UNLABELLED_PER_DIGIT = 2000
FIGURE = Path("dreams.png")
ABLATIONS = {"no-adapter": {"adapter": False}, "no-contrastive": {"contrastive": "none"}}
# Kishimoto and Yamauchi (2025), per digit.
PUBLISHED = {
    "day 1": [99.18, 99.47, 82.85, 89.90, 89.92],
    "night 1": [98.88, 99.47, 81.20, 85.64, 90.22],
    "day 2": [98.37, 99.47, 80.72, 85.15, 89.21, 46.86, 62.73, 50.97, 35.73, 16.55],
    "night 2": [89.08, 92.51, 67.54, 74.52, 67.68, 77.91, 91.96, 81.32, 84.29, 78.30],
    "no-adapter": [77.86, 93.30, 78.88, 74.75, 39.51, 76.91, 92.59, 82.49, 67.66, 70.17],
    "no-contrastive": [80.61, 96.04, 78.10, 76.04, 57.23, 70.18, 68.48, 76.26, 67.56, 63.83],
}


def two_days(server: Server, data: Path, seed: int, *, keep_images: bool = False, **night: Any) -> Figures:
    """Initial training on unlabelled 0 to 4; then 30 samples each of 0 to 4, a night, of 5 to 9, and a night."""
    train, test = (
        load(data / "mnist.npz", "train", per_label=UNLABELLED_PER_DIGIT + 30),
        load(data / "mnist.npz", "test"),
    )
    taught, is_ablation = shots(train, 30, seed), "options" in night
    classifier, figures = server.create(backbone="pixels", keep_images=keep_images), {}
    classifier.teach([s for s in train if s.label < "5" and s not in taught], labelled=False)
    classifier.night(seed=seed, **night)

    def measure(stage: str, digits: str) -> None:
        asked = [sample for sample in test if sample.label in digits]
        pairs = list(zip(classifier.guesses(asked), asked, strict=True))
        for digit in digits:
            figures[f"{stage}: {digit}"] = 100 * mean(guess == digit for guess, s in pairs if s.label == digit)

    for number, digits in ((1, DIGITS[:5]), (2, DIGITS)):
        day = [sample for sample in taught if sample.label in digits[-5:]]
        classifier.teach(day)
        if not is_ablation:
            measure(f"day {number}", digits)
        if number == 2 and seed == 0 and night == {"recipe": "paper", "gate": False}:
            draw_dreams(server, classifier.path, taught, day)
        classifier.night(seed=seed, **night)
        if number == 2 or not is_ablation:
            measure(f"night {number}", digits)
    server.call("DELETE", classifier.path)
    return figures


@torch.no_grad()
def draw_dreams(server: Server, path: str, taught: list[Sample], day: list[Sample]) -> None:
    """On the second evening, dream the paper's 0, 4 and 8: the sample, then without the adapter, then with it."""
    night_id = server.call("GET", f"/admin{path}/versions")["items"][0]["night_id"]
    # Ids sort by age, and a version's folder is named by an id made during its night.
    folder = min(
        (f for f in server.data_dir.glob("classifiers/*/versions/*") if f.name > night_id), key=lambda f: f.name
    )
    key = folder.relative_to(server.data_dir).as_posix()
    vae = read_version(Blobs(server.data_dir), key, sha256_of(folder / MANIFEST)).load_network()
    assert isinstance(vae, ConvolutionalVae)

    def pixels(samples: list[Sample]) -> torch.Tensor:
        return torch.stack([torch.from_numpy(decode(Upload("", s.image), vae.input_size)) for s in samples])

    with torch.enable_grad():
        adapter = fit_elbo_adapter(vae, pixels(day))
    shown = pixels([sample for digit in "048" for sample in [s for s in taught if s.label == digit][:6]])
    noise = torch.randn(len(shown), vae.width, generator=torch.Generator().manual_seed(0))
    dreams = [
        vae.decoder(draw(t, noise)).sigmoid().permute(0, 2, 3, 1) * 255 for t in (vae(shown), adapter.adapt(vae(shown)))
    ]
    sheet = torch.cat([torch.cat(list(row), dim=1) for row in (shown, *dreams)]).byte()
    Image.fromarray(sheet.numpy()).resize((2 * sheet.shape[1], 2 * sheet.shape[0])).save(FIGURE)


RUNS: dict[str, Benchmark] = {
    "paper": partial(two_days, recipe="paper", gate=False),
    "default": two_days,
    "default-images-kept": partial(two_days, keep_images=True),
    **{
        f"{recipe}-{ablation}": partial(two_days, recipe=recipe, gate=False, options=options)
        for recipe in ("paper", "default")
        for ablation, options in ABLATIONS.items()
    },
    "default-no-gate": partial(two_days, gate=False, options={}),
}


def by_digit(recalls: list[float]) -> Figures:
    return dict(zip(DIGITS, recalls, strict=False)) | {"mean": mean(recalls)}


def main() -> None:
    results = run_all(RUNS, parse_arguments(__doc__, list(RUNS), seeds=3), NIGHTSCHOOL_BACKBONE="pixels")

    def rows(stage: str, names: list[str]) -> dict[str, Figures]:
        found = {name: results[name] for name in names if name in results}
        return {name: by_digit([v for key, v in own.items() if key.startswith(stage)]) for name, own in found.items()}

    for stage in STAGES:
        ours = rows(stage, ["paper", "default", "default-images-kept"])
        print_table(f"Table 2, {stage}", {"published": by_digit(PUBLISHED[stage])} | ours)
    for table, ablation in enumerate(ABLATIONS, start=3):
        published = {
            "published": by_digit(PUBLISHED["night 2"]),
            f"published-{ablation}": by_digit(PUBLISHED[ablation]),
        }
        ours = rows("night 2", ["paper", f"paper-{ablation}", "default-no-gate", f"default-{ablation}"])
        print_table(f"Table {table}", published | ours)


if __name__ == "__main__":
    main()
