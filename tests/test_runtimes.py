"""The compiled encoders. Those of a GPU also run on the CPU, and need no web or database."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from app.encoding.runtimes import gpu
from app.encoding.runtimes.hardware import Hardware
from app.encoding.runtimes.integers import IntegerLinear
from app.encoding.runtimes.precision import integer_weight_bits
from tests.test_methods import DEVICES, pictures, tiny


def outputs(runtime, images):
    """Each image's template and patches, in one row."""
    return torch.cat([output.flatten(1) for output in runtime(images, with_patches=True)], dim=1)


@pytest.mark.parametrize("device", DEVICES)
def test_requests_that_wait_share_a_batch_and_get_what_they_would_alone(device):
    runtime, images = gpu.GpuRuntime(tiny("dinov2"), Hardware(device, 2)), [image.numpy for image in pictures(20)[0]]
    alone = torch.cat([outputs(runtime, [image]) for image in images])
    assert len(alone.unique(dim=0)) == 20
    assert torch.equal(outputs(runtime, images), alone)

    encode, batches = runtime._encode, []
    runtime._encode = lambda batch: (batches.append(batch), encode(batch))[1]
    with ThreadPoolExecutor(20) as pool:
        with gpu._turn:
            found = pool.map(lambda image: outputs(runtime, [image]), images)
            while len(runtime._waiting) < 20:
                time.sleep(0.01)
        assert torch.equal(torch.cat(list(found)), alone)
    assert len(batches) == 2


@given(st.integers(0, 10_000), st.sampled_from([(48, 16), (16, 48)]), st.floats(-20, 20))
def test_an_integer_layer_is_close_for_every_token_whatever_its_range(seed, shape, offset):
    torch.manual_seed(seed)
    linear = torch.nn.Linear(*shape, bias=False).requires_grad_(False)
    tokens = (torch.randn(1, 5, shape[0]) + offset) * torch.tensor([0, 1e-3, 1, 30, 1e4])[:, None]
    errors = (IntegerLinear(linear, 7)(tokens) - linear(tokens)).norm(dim=-1)
    assert (errors <= 0.02 * tokens.norm(dim=-1) + 1e-9).all()
    assert errors[0, 1:].min() > 0


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    from app.encoding.bases import ensure_base
    from app.settings import DEFAULT_BACKBONE, Settings
    from app.store.database import Store

    store = Store(Settings(data_dir=tmp_path_factory.mktemp("data")))
    yield ensure_base(store, DEFAULT_BACKBONE, 112)
    store.close()


def test_a_cpu_gives_the_same_close_template_alone_in_bulk_and_from_its_compiled_copy(dino, monkeypatch):
    from app.encoding.runtimes.cpu import CpuRuntime, trial_images
    from benchmarks.server import wait_for

    images, hardware = trial_images(112), Hardware("cpu", 2)
    images += [np.ascontiguousarray(image[::-1]) for image in images]
    sources = [image.copy for image in images]
    runtime = CpuRuntime(dino, hardware)
    together, (templates, patches) = outputs(runtime, sources), runtime(sources, with_patches=True)
    exact, exact_patches = dino.load_network().templates_and_patches(torch.from_numpy(np.stack(images)))
    assert torch.cosine_similarity(templates[:, 0].float(), exact[:, 0]).min() > 0.99
    assert torch.cosine_similarity(patches.float(), exact_patches, dim=2).mean() > 0.98
    assert runtime(sources, with_patches=False)[1].numel() == 0

    monkeypatch.setattr(type(dino), "load_network", None)
    monkeypatch.setattr(CpuRuntime, "_widened_at", -1e9)
    again = CpuRuntime(dino, hardware)
    outputs(again, sources[:1])
    wait_for(lambda: again._wide or not again._may_widen)
    assert torch.equal(torch.cat([outputs(again, [source]) for source in sources]), together)


def test_an_encoder_gives_out_the_weights_that_it_computes_with(dino):
    from app.encoding.encoder import Encoder
    from app.encoding.runtimes.cpu import trial_images

    Encoder(dino, hardware := Hardware("cpu", 1))  # so that the next one reads a compiled copy
    encoder, images = Encoder(dino, hardware), trial_images(112)
    assert encoder._runtime.weight_bits == integer_weight_bits()
    served = encoder.encode_pixels([image.copy for image in images]).templates[:, 0]
    given, stored = (
        (network(torch.from_numpy(np.stack(images)))[:, 0] - served).norm()
        for network in (encoder.as_served(dino.load_network()), dino.load_network())
    )
    assert given < stored if integer_weight_bits() else given == stored


def test_integers_are_given_up_where_they_would_change_templates(monkeypatch):
    from app.encoding.runtimes import cpu

    images = cpu.trial_images(32)
    exact = tiny("dinov2")(torch.from_numpy(np.stack(images)))[:, 0]
    monkeypatch.setattr(cpu, "integer_weight_bits", lambda: 2)
    for least, is_close in ((-1, False), (0.999, True)):
        monkeypatch.setattr(cpu, "INTEGER_SIMILARITY", least)
        compiled = cpu.Compiled(cpu._compile(lambda: tiny("dinov2"), images), streams=1, threads=1)
        found = torch.stack([compiled(image)[0][0].float() for image in images])
        assert (torch.cosine_similarity(found, exact).min() > 0.999) == is_close
        assert compiled.uses_integers != is_close


def test_a_compiled_copy_that_is_damaged_outdated_or_unneeded_is_not_used(tmp_path):
    from app.store.blobs import Blobs

    blobs = Blobs(tmp_path)
    kept, dropped, damaged = (blobs.compiled("classifiers/x", name) for name in "abc")
    for copy in (kept, dropped, damaged):
        copy.write("recipe", b"model")
    (file := tmp_path / damaged.key).write_bytes(file.read_bytes()[:-1])
    blobs.trim_cache("classifiers/", {"one": "a", "other": "c"})
    assert [copy.read("recipe") for copy in (kept, dropped, damaged)] == [b"model", None, None]
    assert kept.read("another recipe") is None


def test_networks_past_the_limit_are_unloaded_and_come_back_with_the_same_answers(tmp_path):
    from app.operations.classifiers import Choices, create_classifier
    from app.service import Service
    from app.settings import Settings
    from tests.checks import predict_in, teach_in
    from tests.pictures import shapes

    tiny("resnet").backbone.model.save_pretrained(folder := tmp_path / "resnet")
    (folder / "preprocessor_config.json").write_text('{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}')
    service = Service(Settings(data_dir=tmp_path / "data", device="cpu", max_loaded_networks=1))
    choices = {"light": ("pixels", 32), "a": (folder, 32), "twin": (folder, 32), "b": (folder, 64)}
    loaded, answers = [], {}
    for name, (backbone, size) in choices.items():
        create_classifier(service, name, Choices(backbone=str(backbone), input_size=size))
        teach_in(service, shapes(2), name)
        answers[name] = predict_in(service, shapes(1), name)[0].neighbors[0].sample_id
        loaded.append(len(service.registry._served))
    assert loaded == [1, 2, 3, 2]
    assert {name: predict_in(service, shapes(1), name)[0].neighbors[0].sample_id for name in choices} == answers
    service.store.close()
