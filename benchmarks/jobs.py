"""Jobs that users really have: rare defects, new packaging, and a long life."""

import statistics
from pathlib import Path

from benchmarks.harness import Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import load, shots
from benchmarks.server import Server

NIGHTS = 30
TEMPLATE_BUDGET = 200


def inspection(server: Server, data: Path, seed: int) -> Figures:
    """MNIST's 0 stands for good parts, and 1 to 6 for defects with 5 samples each. Gives recall on the defects."""
    train, test = load(data / "mnist.npz", "train", per_label=2000), load(data / "mnist.npz", "test", per_label=100)
    defects, asked = ([sample for sample in part if sample.label in "123456"] for part in (train, test))
    figures = {}
    for case, good_count in (("balanced", 5), ("2,000 good", 2000)):
        classifier = server.create()
        classifier.teach(shots([s for s in train if s.label == "0"], good_count, seed) + shots(defects, 5, seed))
        figures[f"{case}, day"] = classifier.accuracy(asked)
        classifier.night(seed=seed)
        figures[f"{case}, night"] = classifier.accuracy(asked)
        figures[f"{case}, good parts"] = classifier.accuracy([sample for sample in test if sample.label == "0"])
    return figures


def new_packaging(server: Server, data: Path, seed: int) -> Figures:
    """Each pacs label has slept on all its photos, paintings and cartoons (150), and then gets 5 sketches."""
    everything = load(data / "pacs.zip", "train") + load(data / "pacs.zip", "test")
    sketches = [sample for sample in everything if sample.domain == "sketch"]
    classifier, taught = server.create(), shots(sketches, 5, seed)
    asked = [sample for sample in sketches if sample not in taught]
    classifier.teach([sample for sample in everything if sample.domain != "sketch"])
    classifier.night(seed=seed)
    figures = {"untaught": classifier.accuracy(asked)}
    classifier.teach(taught)
    figures["that day"] = classifier.accuracy(asked)
    classifier.night(seed=seed)
    return figures | {"after the night": classifier.accuracy(asked)}


def long_life(server: Server, data: Path, seed: int) -> Figures:
    """MNIST at 56 px: 60 each of 0 to 4 on the first day, then 20 each of 8 and 9 on every later one."""
    train, test = load(data / "mnist.npz", "train", per_label=2000), load(data / "mnist.npz", "test", per_label=200)
    first, asked = shots([s for s in train if s.label < "5"], 60, seed), [s for s in test if s.label < "5"]
    later = shots([s for s in train if s.label in "89"], 20 * (NIGHTS - 1), seed)
    classifier, at_once, nights = server.create(input_size=56), server.create(input_size=56), []
    for day in [first, *(later[start :: NIGHTS - 1] for start in range(NIGHTS - 1))]:
        classifier.teach(day)
        nights.append(classifier.night(seed=seed))
    at_once.teach(first + later)
    at_once.night(seed=seed)
    figures = {
        "first labels": classifier.accuracy(asked),
        "first labels, all at once": at_once.accuracy(asked),
        "promoted": sum(night["state"] == "promoted" for night in nights),
        "versions kept": len(server.call("GET", f"/admin{classifier.path}/versions")["items"]),
    }
    for start in range(0, NIGHTS, 10):
        reports, span = [night["report"] for night in nights[start : start + 10]], f"{start + 1}-{start + 10}"
        figures[f"steps {span}"] = statistics.mean(report["training"]["steps"] for report in reports)
        figures[f"seconds {span}"] = statistics.mean(report["seconds"] for report in reports)
        figures[f"MB {span}"] = max(report["peak_megabytes"] for report in reports)
        figures[f"templates {span}"] = max(report["samples"]["templates"] for report in reports)
    return figures


JOBS = {"long-life": long_life, "inspection": inspection, "new-packaging": new_packaging}

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, list(JOBS))
    for name, figures in run_all(JOBS, arguments, NIGHTSCHOOL_TEMPLATES_PER_LABEL=str(TEMPLATE_BUDGET)).items():
        print_table("Job", {name: figures})
