"""`nightschool check-gpu`, with the CPU in the GPU's place."""

import pytest
import torch
from typer.testing import CliRunner

from app.cli import check_gpu
from app.cli.main import cli
from app.encoding.encoder import Encoder
from worker.methods import training


@pytest.fixture
def check(shallow_dino, tmp_path, monkeypatch):
    """The operator's settings name a store that must not be opened."""
    monkeypatch.setattr("app.learning.networks.pretrained.DEFAULT_INPUT_SIZE", shallow_dino["input_size"])
    monkeypatch.setattr(check_gpu, "TIMED_SECONDS", 0.1)
    environment = {
        "NIGHTSCHOOL_BACKBONE": shallow_dino["backbone"],
        "NIGHTSCHOOL_DATA_DIR": str(tmp_path / "data"),
        "NIGHTSCHOOL_STORAGE_URL": str(tmp_path / "files"),
    }
    yield lambda *options: CliRunner().invoke(cli, ["check-gpu", *options], env=environment, catch_exceptions=False)
    assert not list(tmp_path.iterdir())


def test_every_step_passes_on_the_cpu(check):
    result = check("--device", "cpu")
    assert result.exit_code == 0, result.output
    assert [line.split(".")[0] for line in result.output.splitlines()[1:]] == [
        *(f"{step}: passed" for step in ("By day", "Sleep", "SWRL", "Pixels")),
        "Every step passed",
    ]
    assert "images a second" in result.output


def test_other_templates_and_broken_kernels_are_named_and_later_steps_still_run(check, monkeypatch):
    encoders, encode = [], Encoder.encode

    def differently_on_the_reference(encoder, *arguments, **options):
        encoders.append(encoder)
        encoded = encode(encoder, *arguments, **options)
        return encoded if encoder is encoders[0] else encoded._replace(templates=encoded.templates.flip(2))

    def broken(*_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(Encoder, "encode", differently_on_the_reference)
    monkeypatch.setattr(training, "graphed", broken)
    result = check("--device", "cpu")
    assert result.exit_code == 1
    assert "By day: FAILED. Templates match the CPU's to" in result.output
    assert result.output.count("RuntimeError: no kernel image") == 3
    assert result.output.endswith("Failed: By day, Sleep, SWRL, Pixels.\n")


def test_a_night_that_learns_nothing_fails(check, monkeypatch):
    monkeypatch.setattr(training, "rate_at", lambda _: 0.0)
    for step in ("swrl", "pixels"):
        monkeypatch.setattr(check_gpu.Check, step, lambda _: "Left out.")
    result = check("--device", "cpu")
    assert result.exit_code == 1
    assert "Sleep: FAILED. It learnt nothing." in result.output


def test_without_a_gpu_it_says_what_to_look_at(check, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = check()
    assert result.exit_code == 1
    assert "finds no GPU" in result.output
