"""The night's learning code on its own, on the CPU and on a GPU if there is one. It needs no web or database."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from app.learning.networks.backbones import Dinov2, Dinov2WithRegisters, ResNet, Siglip, Vit
from app.learning.networks.pooling import Part, comparable
from app.learning.networks.pretrained import PretrainedNetwork
from app.learning.recipes import SleepOptions
from tests.pictures import drawing
from worker.methods.augment import Augmentation, view
from worker.methods.contract import Lessons, Past, Run
from worker.methods.contrastive import cosine_loss, margin_loss
from worker.methods.planning import blend_for, sample_weights, step_count
from worker.methods.sleep import sleep
from worker.methods.training import draw_rows, train

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
TINY = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
BACKBONES = {
    "dinov2": lambda: Dinov2(transformers.Dinov2Model(transformers.Dinov2Config(**TINY))),
    "registers": lambda: Dinov2WithRegisters(
        transformers.Dinov2WithRegistersModel(transformers.Dinov2WithRegistersConfig(**TINY | {"image_size": 72}))
    ),
    "siglip": lambda: Siglip(
        transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**TINY, intermediate_size=64))
    ),
    "vit": lambda: Vit(transformers.ViTModel(transformers.ViTConfig(**TINY, intermediate_size=64))),
    "resnet": lambda: ResNet(transformers.ResNetModel(transformers.ResNetConfig(hidden_sizes=[16, 32], depths=[1, 2]))),
}


def run_on(device):
    generator = torch.Generator().manual_seed(0)
    return Run(
        device=torch.device(device),
        generator=generator,
        budget_seconds=None,
        progress=lambda _: None,
    )


def tiny(backbone):
    torch.manual_seed(0)
    return PretrainedNetwork(BACKBONES[backbone](), input_size=32, mean=[0.5] * 3, deviation=[0.5] * 3).eval()


def pictures(count):
    """Two labels that differ by a tint, which even a tiny untrained network can learn."""
    drawn, labels = (
        [np.asarray(drawing("ring", seed).resize((32, 32))) for seed in range(count)],
        torch.arange(count) % 2,
    )
    images = torch.from_numpy(np.stack(drawn)) // 2
    images[labels == 1, :, :, 0] += 50
    return images, labels


def lessons_of(labels, fresh, templates=None, images=None, has_image=None):
    everyone = torch.ones(len(labels), dtype=torch.bool)
    has_image = everyone if has_image is None else has_image
    return Lessons(
        templates=templates,
        labels=labels,
        keys=torch.arange(len(labels)),
        groups=torch.arange(len(labels)),
        fresh=fresh,
        has_image=has_image,
        images=lambda rows: images[rows],
        unlabelled_count=0,
        memory={},
        past=Past(
            templates=templates,
            labels=labels,
            keys=torch.arange(len(labels)),
            fresh=fresh,
            has_image=has_image,
            images=lambda rows: images[rows],
            held_out=~everyone,
        ),
    )


@pytest.mark.parametrize("device", DEVICES)
def test_training_uses_every_batch_and_its_schedule(device):
    weight, seen = torch.zeros(2, device=device, requires_grad=True), torch.zeros(1, device=device)

    def loss_of(target):
        seen.add_(target[0])
        return (weight - target).square().sum()

    targets = [torch.tensor([1.0, -1.0])] * 100 + [torch.tensor([2.0, 3.0])] * 200
    assert train(loss_of, [([weight], 0.1)], ((target,) for target in targets), steps=300, run=run_on(device)) == 300
    assert (weight.tolist(), seen.item()) == (pytest.approx([2, 3], abs=0.01), 500)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_sleep_draws_labels_apart_and_changes_only_the_top(device, backbone):
    network, (images, labels) = tiny(backbone), pictures(40)
    frozen = [weight.clone() for weight in network.backbone.blocks[0].parameters()]
    with torch.no_grad():
        before = network(images)
    options = SleepOptions(learning_rate=2e-3, plastic_share=0.6, epochs=60)
    trained = sleep(network, lessons_of(labels, labels >= 0, before, images), options, run_on(device)).network.cpu()
    with torch.no_grad():
        assert cosine_loss(trained(images)[:, 0], labels) < cosine_loss(before[:, 0], labels) - 0.1
    assert all(map(torch.equal, frozen, trained.backbone.blocks[0].parameters(), strict=False))


def test_the_candidate_is_an_average_of_the_trained_and_the_starting_weights():
    (images, labels), moves = pictures(20), []
    for blend in (0.8, 0.4):
        network = tiny("vit")
        start = torch.nn.utils.parameters_to_vector(network.backbone.parameters())
        lessons = lessons_of(labels, labels >= 0, network(images).detach(), images)
        candidate = sleep(network, lessons, SleepOptions(learning_rate=1e-3, effort=0.2, blend=blend), run_on("cpu"))
        moves.append(torch.nn.utils.parameters_to_vector(candidate.network.backbone.parameters()) - start)
    assert moves[0].norm() > 0.01 and torch.allclose(moves[0] / 2, moves[1], atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_without_images_templates_are_carried_to_where_the_images_would_land(device):
    network, (images, labels) = tiny("dinov2"), pictures(20)
    for _ in range(2):
        before = network(images).detach()
        lessons = lessons_of(labels, labels == 1, before, has_image=labels == 1)
        candidate = sleep(network, lessons, SleepOptions(), run_on(device))
        after = candidate.network.cpu()(images)
        assert not torch.allclose(before, after, atol=0.01)
        assert torch.allclose(candidate.carried, after, atol=1e-3)


@given(st.lists(st.floats(0.01, 10), min_size=1, max_size=30), st.integers(1, 20))
def test_rows_are_drawn_in_proportion_to_their_weights(weights, passes):
    weights = torch.tensor(weights)
    rows = draw_rows(weights, passes * len(weights), torch.Generator().manual_seed(0))
    expected = passes * len(weights) * weights / weights.sum()
    assert ((rows.bincount(minlength=len(weights)) - expected).abs() <= passes).all()


def test_a_nights_work_follows_the_day_and_rare_labels_are_not_drowned():
    def steps(history):
        labels = torch.cat([torch.arange(history) % 10, torch.arange(100) % 10])
        lessons = lessons_of(labels, torch.arange(len(labels)) >= history)
        return step_count(sample_weights(lessons, SleepOptions()), 168, SleepOptions())

    assert steps(0) < steps(1000) == pytest.approx(steps(100_000), abs=1)
    labels = torch.arange(7).repeat_interleave(torch.tensor([2000] + [5] * 6))
    masses = labels.bincount(weights=sample_weights(lessons_of(labels, labels >= 0), SleepOptions()))
    assert masses[1:].sum() / masses.sum() > 1 / 3


@given(st.integers(0, 1000))
def test_views_never_mirror_and_no_augmentation_changes_nothing(seed):
    generator = torch.Generator().manual_seed(seed)
    pixels = torch.rand(4, 3, 8, 8, generator=generator)
    assert torch.allclose(view(pixels, 8, *Augmentation().draw(4, generator)), pixels, atol=1e-5)
    affine, _, _ = Augmentation(least_area=0.3, aspect=0.2, degrees=30, shear=0.3, quarter_turns=True).draw(
        50, generator
    )
    assert (affine[:, :, :2].det() > 0).all()


def test_the_margin_loss_is_the_papers():
    mu, labels = torch.tensor([[0.0], [1.0], [3.0]]), torch.tensor([0, 0, 1])
    assert margin_loss(mu, labels, margin=5) == pytest.approx((1 + 0 + (5 - 4)) / 3)


@pytest.mark.parametrize(("side", "is_changed"), [(7, False), (8, True), (11, True), (12, False), (16, False)])
def test_dinov2_reads_small_grids_from_the_positions_of_its_local_crops_and_keeps_the_whole_table(side, is_changed):
    backbone = Dinov2(transformers.Dinov2Model(transformers.Dinov2Config(**TINY | {"image_size": 37 * 8}))).eval()
    pixels = torch.zeros(1, 3, 8 * side, 8 * side)
    smooth = backbone.stem(pixels)
    assert torch.allclose(smooth, backbone.model.embeddings(pixels), atol=1e-6) != is_changed
    assert backbone.model.embeddings.position_embeddings.shape[1] == 1 + 37**2
    backbone.cut_positions(8 * side)  # as stored versions have it
    assert torch.allclose(smooth, backbone.model.embeddings(pixels), atol=1e-6)


def test_training_is_gentler_only_where_the_labels_show_in_the_last_block_and_not_in_the_first():
    parts, labels = [Part(1, "centre", 8, 1), Part(3, "class", 8, 1)], torch.arange(200) % 4
    noise, signal = torch.randn(200, 16, generator=torch.Generator().manual_seed(0)), torch.eye(8)[labels]

    def blend(early, late):
        mu = noise + torch.cat([early * signal, late * signal], dim=1)
        return blend_for(parts, SimpleNamespace(templates=mu[:, None], labels=labels), SleepOptions(blend=1))

    assert blend(0, 3) < blend(3, 3) == blend(3, 0) == blend(0, 0) == 1


@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_odd_part_adds_to_a_template_and_survives_saving_and_renewing(backbone, tmp_path):
    network, images = tiny(backbone), pictures(4)[0]
    plain, patches = network.templates_and_patches(images)
    network.attend_to_odd(comparable(patches)[0, :3].detach())
    extended = network(images)
    assert extended.shape[2] > plain.shape[2]
    assert torch.allclose(extended[..., : plain.shape[2]], plain)
    network.save(tmp_path)
    loaded = type(network).load(tmp_path, network.describe())
    loaded.renew(None)
    assert torch.allclose(loaded(images), extended, atol=1e-5)


@pytest.mark.parametrize("backbone", ["dinov2", "registers", "siglip", "vit"])
def test_a_transformers_class_part_and_patches_are_those_of_its_library(backbone):
    network, pixels = tiny(backbone), torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    own = network.backbone
    own.parts, own.patch_depths = [Part(3, "class", 32, 1)], [3]
    features, (patches,) = own.features_and_patches(own.stem(pixels))
    output = own.model(pixels)
    summary = output.pooler_output if backbone == "siglip" else output.last_hidden_state[:, 0]
    assert torch.allclose(torch.cosine_similarity(features, summary), torch.ones(2))
    assert torch.allclose(patches, output.last_hidden_state[:, -16:], atol=1e-5)
