"""Teaching, sleeping and serving on one device, in a throw-away store, with the CPU as the reference."""

import io
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
import typer
from torch import Tensor

from app.cli.drawings import drawing
from app.encoding.decoding.decode import Upload
from app.encoding.runtimes.hardware import choose_device
from app.encoding.version_files import PROBE_SIMILARITY
from app.errors import NightschoolError
from app.learning.rows import explained_share
from app.operations.classifiers import Choices, create_classifier
from app.operations.nights import NightRequest, get_night, queue_night
from app.operations.submissions import Submission, submit
from app.operations.teach import teach
from app.service import Service
from app.settings import PIXELS_BACKBONE, Settings
from app.store.queries import active_version, get_classifier
from app.store.tables import NightState
from worker.night.attempt import Attempt
from worker.night.run import run_night

FIRST_SHAPES, LATER_SHAPES = ("ring", "box"), ("cross", "triangle")
TAUGHT_SEEDS, ASKED_SEEDS = range(10), range(10, 20)  # two shapes give the 20 images that `pixels` needs to sleep
LEAST_AGREEMENT = 0.9  # of the two devices' answers; rounding may turn a close call
LEAST_GAIN = 0.003  # in the share that the labels explain. These nights add 0.02 or more, and rounding far less.
TIMED_SECONDS = 3  # for each rate; short, since the whole check is to end within five minutes
# Short nights at a high rate, which still take enough steps to capture a CUDA graph and to replay it.
BRIEFLY = {"effort": 0.4, "details": False, "learning_rate": 1e-4}
SLEEP = NightRequest(method="sleep", gate=False, options=BRIEFLY)
SWRL = NightRequest(method="swrl", gate=False, options=BRIEFLY | {"top_learning_rate": 4e-4, "ripple_steps": 3})
PIXELS = NightRequest(method="sleep", gate=False, options={"initial_steps": 40})


class Failed(NightschoolError):
    pass


class Check:
    """Each step returns what it measured, or raises."""

    def __init__(self, tested: Service, reference: Service) -> None:
        self._tested, self._reference = tested, reference

    def templates(self) -> str:
        create_classifier(self._tested, "pretrained", Choices(keep_images=False))
        self._teach("pretrained", FIRST_SHAPES)
        return f"{self._compare('pretrained', FIRST_SHAPES)} It encodes {self._rate():.0f} images a second."

    def sleep(self) -> str:
        return self._night("pretrained", SLEEP, FIRST_SHAPES)

    def swrl(self) -> str:
        self._teach("pretrained", LATER_SHAPES)
        return self._night("pretrained", SWRL, LATER_SHAPES)

    def pixels(self) -> str:
        create_classifier(self._tested, "pixels", Choices(backbone=PIXELS_BACKBONE))
        self._teach("pixels", FIRST_SHAPES)
        return self._night("pixels", PIXELS, FIRST_SHAPES)

    def _images(self, shapes: Sequence[str], seeds: range) -> list[Submission]:
        images = []
        for shape in shapes:
            for seed in seeds:
                drawing(shape, seed).save(file := io.BytesIO(), "PNG")
                images.append(submit(self._tested.settings, Upload(shape, file.getvalue()), shape, None, None))
        return images

    def _teach(self, name: str, shapes: Sequence[str]) -> None:
        teach(self._tested, name, self._images(shapes, TAUGHT_SEEDS), on_conflict="error", may_create=False)

    def _ask(self, service: Service, name: str, images: list[Submission]) -> tuple[Tensor, list[str]]:
        """Return the active version's mu for each image, and its first candidate."""
        with service.store.read() as connection:
            classifier = get_classifier(connection, name)
            version = active_version(connection, classifier)
        served = service.registry.get_version(classifier, version)
        encoded = served.encode([image.upload for image in images], with_patches=False)
        served.settle(classifier)
        found = served.answer(classifier, encoded, among=None, top_k=1, neighbor_count=1)
        return encoded.templates[:, 0].float(), [answer.candidates[0][0] for answer in found.answers]

    def _compare(self, name: str, shapes: Sequence[str]) -> str:
        images = self._images(shapes, ASKED_SEEDS)
        mu, answers = self._ask(self._tested, name, images)
        expected_mu, expected_answers = self._ask(self._reference, name, images)
        similarity = float(torch.cosine_similarity(mu, expected_mu).min())
        same = sum(answer == expected for answer, expected in zip(answers, expected_answers, strict=True))
        found = f"Templates match the CPU's to {similarity:.4f}, and {same} of {len(images)} answers are the same."
        if not (similarity >= PROBE_SIMILARITY and same >= LEAST_AGREEMENT * len(images)):
            raise Failed(f"{found} That should be at least {PROBE_SIMILARITY}, and {LEAST_AGREEMENT:.0%}.")
        return found

    def _rate(self) -> float:
        images, count, started = self._images(FIRST_SHAPES, range(32)), 0, time.monotonic()
        while (seconds := time.monotonic() - started) < TIMED_SECONDS:
            count += len(self._ask(self._tested, "pretrained", images)[1])
        return count / seconds

    def _separation(self, name: str, shapes: Sequence[str]) -> float:
        mu, _ = self._ask(self._tested, name, self._images(shapes, TAUGHT_SEEDS))
        highest = mu[:, -mu.shape[1] // 3 :]  # the first features show colour, and SWRL leaves them alone
        return explained_share(highest, torch.arange(len(shapes)).repeat_interleave(len(TAUGHT_SEEDS)))

    def _night(self, name: str, request: NightRequest, shapes: Sequence[str]) -> str:
        store, before = self._tested.store, self._separation(name, shapes)
        with store.write() as connection:
            night_id = queue_night(connection, get_classifier(connection, name), request).id
        attempt = Attempt.claim(store, night_id)
        assert attempt is not None
        try:
            run_night(store, self._tested.settings, attempt)
        finally:
            attempt.give_up(NightState.FAILED, "The check ended it.")  # unless it has ended, so that the next can run
        seconds, after = get_night(store, night_id)[0]["report"]["seconds"], self._separation(name, shapes)
        learnt = f"The labels explain {after:.1%} of how the images differ, and {before:.1%} before."
        if not after > before + LEAST_GAIN:
            raise Failed(f"It learnt nothing. {learnt}")
        return f"It took {seconds:.0f} s. {learnt} {self._compare(name, shapes)}"


def check_device(settings: Settings, device: str) -> bool:
    """Print each step's outcome as it ends, and tell whether all passed. Nothing of the user's is read or changed."""
    if device == "cuda" and choose_device("auto").type != "cuda":
        raise NightschoolError(
            f"torch {torch.__version__} finds no GPU that it can use. Check `nvidia-smi`, and that this is a CUDA "
            "build of torch. With --device cpu, the same steps run on the CPU."
        )
    with ExitStack() as stack:
        folder, services = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for serving_device in (device, "cpu"):
            scratch = {"device": serving_device, "data_dir": folder, "database_url": None, "storage_url": None}
            services.append(Service(settings.model_copy(update=scratch)))
            stack.callback(services[-1].store.close)
        typer.echo(f"Checking {settings.backbone} on {services[0].hardware.name}, with torch {torch.__version__}.")
        check = Check(*services)
        steps = {"By day": check.templates, "Sleep": check.sleep, "SWRL": check.swrl, "Pixels": check.pixels}
        failed = [title for title, step in steps.items() if not _passes(title, step)]
    typer.echo(f"Failed: {', '.join(failed)}." if failed else "Every step passed.")
    return not failed


def _passes(title: str, step: Callable[[], str]) -> bool:
    try:
        typer.echo(f"{title}: passed. {step()}")
    except NightschoolError as error:
        typer.echo(f"{title}: FAILED. {error}")
    except Exception:  # torch and the driver raise many kinds, and whoever mends it needs to know where
        typer.echo(f"{title}: FAILED.\n{traceback.format_exc()}")
    else:
        return True
    return False
