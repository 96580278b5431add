"""Every feature on a small and a very large classifier, and many slept classifiers in turn.

The samples are random templates written straight into the store, since encoding 100,000 images takes an hour.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import sqlalchemy as sa
import torch

import nightschool
from app.encoding.encoder import pack, unpack
from app.encoding.patches import write_patches
from app.store.queries import active_version, add_templates, ensure_labels, get_classifier, next_change, template_under
from app.store.tables import classifiers, new_id, samples, templates, versions
from benchmarks.harness import Benchmark, Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import Sample, load, shots
from benchmarks.lending import lend_network
from benchmarks.processes import peak_megabytes, resident_megabytes
from benchmarks.server import Classifier, Server
from benchmarks.timing import median_ms, milliseconds, sender, throughput

WIDTH = 2112  # of the default backbone's templates
PER_LABEL = 20
REFIT_SECONDS = 15
SLEPT = 50


def fill(classifier: Classifier, label_count: int) -> None:
    store, generator = classifier.server.open_store(), torch.Generator().manual_seed(0)
    with store.write() as connection:
        row = get_classifier(connection, classifier.name)
        version, change = active_version(connection, row), next_change(connection, row.id)
        shared = {"classifier_id": row.id, "change": change, "media_type": "", "has_image": False, "captured": False}
        for label_id in ensure_labels(connection, row.id, map(str, range(label_count))).values():
            made = torch.randn(WIDTH, generator=generator) + torch.randn(PER_LABEL, 2, WIDTH, generator=generator)
            data = {new_id(): pack(template) for template in made}
            rows = [shared | {"id": id, "content_hash": id, "label_id": label_id} for id in data]
            connection.execute(samples.insert(), rows)
            add_templates(connection, version.id, data)
    store.close()


def copy_version(classifier: Classifier) -> None:
    """Store version 0 again as version 1, so that there is one to activate which has never been loaded."""
    store, copy_id = classifier.server.open_store(), new_id()
    with store.write() as connection:
        version = active_version(connection, get_classifier(connection, classifier.name))
        connection.execute(versions.insert().values(version._asdict() | {"id": copy_id, "number": 1}))
        connection.execute(classifiers.update().where(classifiers.c.id == version.classifier_id).values(last_version=1))
        columns = [sa.literal(copy_id) if column is templates.c.version_id else column for column in templates.c]
        copies = sa.select(*columns).where(templates.c.version_id == version.id)
        connection.execute(templates.insert().from_select(templates.c.keys(), copies))
    store.close()


def features(classifier: Classifier, image: bytes) -> dict[str, Callable[[], object]]:
    """A change is timed with the prediction after it, which is what applies it."""
    server, path, name = classifier.server, classifier.path, classifier.name
    [first, second], [label, *_] = (
        server.call("GET", f"{path}/{route}", params={"limit": 2})["items"] for route in ("samples", "labels")
    )

    def change(method: str, route: str, **options: object) -> None:
        server.call(method, f"{path}/{route}", **options)
        sender(server.http, f"/v1{path}/predict")(image)

    def client() -> nightschool.Classifier:
        return nightschool.Client(str(server.http.base_url), server.environment["NIGHTSCHOOL_ADMIN_KEY"]).classifier(
            name
        )

    def give_feedback() -> None:
        [answer] = sender(server.http, f"/v1{path}/predict")(image)["predictions"]
        server.call("POST", f"{path}/predictions/{answer['id']}/feedback", json={"label": label["name"]})

    return {
        "list classifiers": partial(server.call, "GET", "/classifiers"),
        "list 1,000 samples": partial(server.call, "GET", f"{path}/samples", params={"limit": 1000}),
        "list all labels": partial(server.items, f"{path}/labels"),
        "insight": partial(server.call, "GET", f"{path}/insight"),
        "insight, until it is up to date": partial(server.call, "GET", f"{path}/insight?wait=true"),
        "map": partial(server.call, "GET", f"/admin{path}/versions/0/map"),
        "`nightschool classifiers`": partial(server.command_line, "classifiers"),
        "`nightschool insight`": partial(server.command_line, "insight", name),
        "`nightschool --help`": partial(server.command_line, "--help"),
        "evaluate": partial(classifier.judged, 0),
        "threshold, after that": partial(classifier.judged, 0, "threshold", most_wrong=0.1),
        "`nightschool evaluate`, after that": partial(server.command_line, "evaluate", name),
        "predict, then feedback": give_feedback,
        "stats": partial(server.call, "GET", f"{path}/stats"),
        "`nightschool stats`": partial(server.command_line, "stats", name),
        "the client's stats": lambda: client().stats(),
        "the client's insight": lambda: client().insight(),
        "the client's prediction": lambda: client().predict(image),
        "activate a version": partial(classifier.activate, 1),
        "roll back": partial(classifier.activate, 0),
        "export as ONNX": lambda: server.http.get(f"/v1/admin{path}/versions/0/onnx").raise_for_status(),
        "relabel, then predict": partial(change, "PATCH", f"samples/{first['id']}", json={"label": "moved"}),
        "delete, then predict": partial(change, "DELETE", f"samples/{second['id']}"),
        "rename, then predict": partial(change, "PATCH", f"labels/{label['id']}", json={"name": "renamed"}),
        "archive, then predict": partial(change, "PATCH", f"labels/{label['id']}", json={"archived": True}),
        "forget, without its night": partial(server.call, "DELETE", f"{path}/samples?id={first['id']}&forget=true"),
    }


def sized(server: Server, data: Path, seed: int, *, label_count: int) -> Figures:
    images = [sample.image for sample in shots(load(data / "grocery.zip", "test"), 1, seed)]
    classifier = server.create()
    server.kill()
    fill(classifier, label_count)
    figures, predict = {"ready, ms": milliseconds(server.start)}, sender(server.http, f"/v1{classifier.path}/predict")
    time.sleep(5)  # the worker starts
    figures |= {"predict, median ms": median_ms(predict, images), "a second": throughput(predict, images)[0]}
    figures["teach, median ms"] = median_ms(sender(server.http, f"/v1{classifier.path}/samples", label="new"), images)
    classifier.teach([Sample("0", image) for image in images], split="test")
    copy_version(classifier)
    time.sleep(REFIT_SECONDS)
    figures["peak MB"] = peak_megabytes(server.process.pid)
    figures |= {f"{name}, ms": milliseconds(work) for name, work in features(classifier, images[0]).items()}
    server.call("DELETE", classifier.path)
    return figures


def many(server: Server, data: Path, seed: int) -> Figures:
    """One brief night's version is copied to every classifier, and the server loads each copy by itself."""
    taught, slept = shots(load(data / "eurosat.zip", "train"), 1, seed), server.create(input_size=224)
    slept.teach(taught)
    slept.night(gate=False, options={"effort": 0.01})
    everyone = [slept, *(server.create() for _ in range(SLEPT - 1))]
    server.kill()
    lend_network(slept, everyone[1:])
    figures = {"ready, ms": milliseconds(server.start)}
    for own in everyone:
        own.teach(taught[:2])
    times = [milliseconds(own.predict, taught[-1:]) for own in everyone]
    return figures | {"predict, median ms": statistics.median(times), "peak MB": peak_megabytes(server.process.pid)}


def copy_samples(classifier: Classifier, copies: int) -> None:
    """Store each sample so many times more, with its patches and a slightly different template."""
    store, generator = classifier.server.open_store(), torch.Generator().manual_seed(0)
    with store.write() as connection:
        row = get_classifier(connection, classifier.name)
        version, change = active_version(connection, row), next_change(connection, row.id)
        stored = sa.select(samples.c.label_id, templates.c.data, templates.c.patches)
        for original in connection.execute(stored.join(templates, template_under(version.id))).all():
            template = unpack([original.data])[0]
            data = {
                new_id(): pack(template + 0.2 * torch.randn(template.shape, generator=generator)) for _ in range(copies)
            }
            shared = {"classifier_id": row.id, "label_id": original.label_id, "change": change, "media_type": ""}
            rows = [shared | {"id": id, "content_hash": id, "has_image": False, "captured": False} for id in data]
            connection.execute(samples.insert(), rows)
            add_templates(connection, version.id, data)
            write_patches(connection, version.id, dict.fromkeys(data, original.patches))
    store.close()


def good_parts(server: Server, data: Path, seed: int) -> Figures:
    """Inspection with magnets' 200 good parts, and with a hundred of each. Beside it, a classifier of two labels."""
    train, asked = (
        load(data / "magnets.zip", "train"),
        [s.image for s in shots(load(data / "magnets.zip", "test"), 10, seed)],
    )
    plain, line, figures = server.create(), server.create(), {}
    plain.teach(shots([sample for sample in train if sample.label in ("good", "crack")], 10, seed))
    line.teach([sample for sample in train if sample.label == "good"])

    def time_predictions(name: str, classifier: Classifier) -> None:
        classifier.settled(train[:1], explain=True)
        for query, suffix in (("", ""), ("?explain=true", ", explained")):
            figures[f"{name}{suffix}, ms"] = median_ms(
                sender(server.http, f"/v1{classifier.path}/predict{query}"), asked
            )

    time_predictions("no inspection", plain)
    server.call("DELETE", plain.path)
    for name, copies in (("200", 0), ("20,000", 99)):
        server.kill()
        if copies:
            copy_samples(line, copies)
        server.start()
        line.predict(train[:1])
        figures[f"{name}, MB"] = resident_megabytes(server.process.pid)
        time_predictions(name, line)
    return figures


RUNS: dict[str, Benchmark] = {
    "1000": partial(sized, label_count=50),
    "100000": partial(sized, label_count=5000),
    "50-slept": many,
    "good-parts": good_parts,
}

if __name__ == "__main__":
    print_table("Run", run_all(RUNS, parse_arguments(__doc__, list(RUNS))))
