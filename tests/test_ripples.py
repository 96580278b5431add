"""What SWRL keeps of erased images: words, ripples, and the memory that bounds them."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from app.learning.recipes import PretrainedSwrlOptions
from tests.test_methods import BACKBONES, lessons_of, pictures, run_on, tiny
from tests.test_swrl import CPU, seeded
from worker.methods.contrastive import PrototypeLoss
from worker.methods.swrl import memory as memory_module
from worker.methods.swrl.consolidation import swrl
from worker.methods.swrl.cortex import cortex_of
from worker.methods.swrl.grain import grain_of, noise_along, scatter_of
from worker.methods.swrl.memory import Memory, within_bounds
from worker.methods.swrl.ripples import Ripples
from worker.methods.swrl.sketching import sketch
from worker.methods.swrl.words import FEWEST_AVERAGED, Words, merge

QUICK = PretrainedSwrlOptions(effort=0.1, ripple_steps=2, details=False)


def random_ripples(keys, side=4):
    patches = torch.randn(len(keys), side, side, 6, generator=seeded(len(keys)))
    return Ripples.exact(keys, patches[:, 0, :1], patches, side)


def sketched(cortex, images, labels, held_out=None):
    past = lessons_of(labels, labels >= 0, images=images).past
    past = past if held_out is None else replace(past, held_out=held_out)
    ripples = sketch(cortex, past, torch.arange(len(labels)), QUICK, run_on("cpu"))
    return ripples.select(ripples.keys.argsort())


@given(st.integers(0, 1000), st.integers(4, 80), st.lists(st.integers(1, 40), min_size=1, max_size=2))
def test_merging_words_keeps_the_patches_mean_and_variance_and_copies_none(seed, patch_count, word_counts):
    patches = (torch.randn(patch_count, 5, generator=seeded(seed)) ** 3).bfloat16()
    words, numbers = Words(patches, torch.zeros(patch_count)), torch.arange(patch_count)
    for count in word_counts:
        words, renumbered = merge(words, numbers.bincount(), count, seeded(seed))
        numbers = renumbered[numbers]
        assert len(words.means) <= count
    means, spreads = words.at(numbers)
    assert torch.allclose(means.float().mean(dim=0), patches.float().mean(dim=0), atol=0.05)
    power = means.float().square().mean() + spreads.square().mean()
    assert power == pytest.approx(float(patches.float().square().mean()), rel=0.02)
    assert numbers.bincount().min() >= FEWEST_AVERAGED


@given(st.integers(0, 1000), st.integers(0, 8))
def test_noise_along_a_grain_has_unit_power_and_the_variance_of_the_directions_that_were_kept(seed, direction_count):
    factor = torch.randn(6, 6, generator=seeded(seed)) * torch.logspace(0, -1, 6)
    scatter = factor.T @ factor
    grain = grain_of(scatter, direction_count)
    noise, kept = noise_along(grain, 20_000, seeded(seed)), min(6, direction_count)
    assert noise.square().mean() == pytest.approx(1, abs=0.05)
    assert torch.allclose(noise.T @ noise / noise.numel(), scatter_of(grain), atol=0.04)
    expected = torch.linalg.eigvalsh(scatter / scatter.trace()).flip(0)[:kept]
    assert torch.allclose(grain.float().square().sum(dim=1), expected, atol=0.01)


@given(st.integers(0, 1000), st.lists(st.integers(1, 12), min_size=1, max_size=3))
def test_however_often_ripples_are_averaged_their_noise_goes_only_where_their_patches_vary(seed, word_counts):
    plane = torch.linalg.qr(torch.randn(8, 2, generator=seeded(seed))).Q.T
    patches = torch.randn(8, 6, 6, 2, generator=seeded(seed)) @ plane
    ripples = Ripples.exact(torch.arange(8), patches[:, 0, :1], patches, 6)
    for count in word_counts:
        ripples = ripples.averaged(count, 2, seeded(seed))
    woken = ripples.wake(torch.arange(8), seeded(seed))[1]
    assert (woken @ plane.T).square().sum() > 0.98 * woken.square().sum()
    assert woken.square().mean() == pytest.approx(float(patches.square().mean()), rel=0.3)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_woken_ripple_varies_as_much_as_its_images_patches_and_stores_none_of_them(backbone):
    cortex, (images, labels) = cortex_of(tiny(backbone), CPU), pictures(16)
    hidden, ripples = cortex.observe(images), sketched(cortex, images, labels)
    real, woken = cortex.split(hidden)[1].float(), ripples.wake(torch.arange(16), seeded())
    stored = ripples.words.means[ripples.cells].float()
    assert cortex.assemble(*woken).shape == hidden.shape
    assert (woken[1] - stored).square().mean() == pytest.approx(float((real - stored).square().mean()), rel=0.2)
    assert not (real == stored).all(dim=-1).any()


@given(st.integers(0, 1000), st.integers(1, 6), st.floats(0.1, 1))
def test_a_glimpse_shows_a_part_of_the_grid_in_order_and_the_whole_shows_every_cell(seed, side, least_area):
    places = torch.stack(torch.meshgrid(torch.arange(6.0), torch.arange(6.0), indexing="ij"), dim=-1)[None]
    ripples, first = Ripples.exact(torch.tensor([7]), places[:, 0, :0], places, 6), torch.tensor([0])
    glimpse = ripples.wake(first, seeded(seed), side=side, least_area=least_area)[1][0]
    assert glimpse.shape == (side, side, 2)
    assert (glimpse[..., 0].diff(dim=0) >= 0).all() and (glimpse[..., 1].diff(dim=1) >= 0).all()
    assert torch.equal(ripples.wake(first, seeded(seed))[1], places)


def test_held_out_samples_leave_no_trace_in_the_ripples_that_train():
    cortex, (images, labels), held_out = cortex_of(tiny("dinov2"), CPU), pictures(24), torch.arange(24) >= 16
    changed = torch.cat([images[:16], 255 - images[16:]])
    first, second = (sketched(cortex, seen, labels, held_out) for seen in (images, changed))
    are_same = [
        all(map(torch.equal, first.wake(rows, seeded()), second.wake(rows, seeded()), strict=True))
        for rows in torch.arange(24).split(16)
    ]
    assert are_same == [True, False]


def test_the_memory_stays_within_its_bounds_over_twenty_nights_and_a_small_label_keeps_all_it_has(monkeypatch):
    monkeypatch.setattr(memory_module, "MOST_RIPPLES", 100)
    monkeypatch.setattr(memory_module, "MOST_VECTORS", 400)
    labels = torch.cat([torch.zeros(1), 1 + torch.arange(200) // 20]).long()
    past, small = lessons_of(labels, labels >= 0).past, random_ripples(torch.arange(1))
    ripples = small
    for keys in torch.arange(1, 201).split(10):
        ripples = within_bounds(Ripples.joined([ripples, random_ripples(keys)]), past, seeded())
        assert len(ripples) <= 100 and len(ripples.words.means) + len(torch.cat(ripples.grains)) <= 400
    assert (len(ripples), len(labels[ripples.keys].unique())) == (100, 11)
    kept = ripples.select(ripples.keys == 0)
    assert torch.equal(kept.words.means[kept.cells], small.words.means[small.cells])


def test_deleting_a_label_takes_its_ripples_its_words_and_its_grain_out_of_the_memory():
    cortex, (images, labels) = cortex_of(tiny("vit"), CPU), pictures(16)
    ripples, remaining = sketched(cortex, images, labels), (labels == 0).nonzero()[:, 0]
    past = replace(lessons_of(labels, labels >= 0).past, keys=remaining)
    read = Memory.read(Memory(nights=3, ripples=ripples).stored(), cortex, past)
    assert (read.nights, read.ripples.keys.tolist()) == (3, remaining.tolist())
    deleted_words = ripples.select(labels == 1).words.means
    assert not (read.ripples.words.means[:, None] == deleted_words).all(dim=2).any()
    assert (len(ripples.grains), len(read.ripples.grains)) == (2, 1)
    assert all(
        map(torch.equal, read.ripples.wake(torch.arange(8), seeded()), ripples.wake(remaining, seeded()), strict=True)
    )


def test_a_memory_without_grains_wakes_with_noise_of_the_same_power():
    cortex, (images, labels) = cortex_of(tiny("vit"), CPU), pictures(16)
    ripples = sketched(cortex, images, labels)
    stored = {name: value for name, value in Memory(nights=1, ripples=ripples).stored().items() if "grain" not in name}
    read = Memory.read(stored, cortex, lessons_of(labels, labels >= 0).past).ripples
    means, spreads = ripples.words.at(ripples.cells)
    noise = read.wake(torch.arange(16), seeded())[1] - means
    assert noise.square().mean() == pytest.approx(float(spreads.square().mean()), rel=0.1)


def night_after(memory, *, older_have_images):
    network, (images, labels) = tiny("dinov2"), pictures(32)
    labels[16:] += 2
    has_image = (labels >= 2) | older_have_images
    lessons = lessons_of(labels, labels >= 2, network(images).detach(), images, has_image)
    return swrl(network, replace(lessons, memory=memory), QUICK, run_on("cpu"))


def test_a_night_replays_only_while_every_older_label_has_ripples_from_its_images():
    from_images, from_templates = (night_after({}, older_have_images=have) for have in (True, False))
    assert (from_images.notes["replay"], from_templates.notes["replay"]) == (True, False)
    later = [night_after(night.memory, older_have_images=False) for night in (from_images, from_templates)]
    assert [night.notes["replay"] for night in later] == [True, False]


def test_a_ripple_is_replayed_under_the_label_that_its_sample_has_now(monkeypatch):
    memory, replayed = night_after({}, older_have_images=True).memory, set()
    network, (images, labels) = tiny("dinov2"), pictures(32)
    labels[:16], labels[16:] = 1 - labels[:16], labels[16:] + 2
    lessons = lessons_of(labels, labels >= 2, network(images).detach(), images, labels >= 2)
    wake, contrast, woken_keys = Ripples.wake, PrototypeLoss.__call__, []

    def watched_wake(ripples, chosen, *arguments, **options):
        woken_keys[:] = ripples.keys[chosen].tolist()
        return wake(ripples, chosen, *arguments, **options)

    def watched_contrast(loss, mu, batch_labels):
        replayed.update(zip(woken_keys, batch_labels[-len(woken_keys) :].tolist(), strict=True))
        return contrast(loss, mu, batch_labels)

    monkeypatch.setattr(Ripples, "wake", watched_wake)
    monkeypatch.setattr(PrototypeLoss, "__call__", watched_contrast)
    swrl(network, replace(lessons, memory=memory), QUICK, run_on("cpu"))
    assert set(enumerate(labels[:16].tolist())) <= replayed <= set(enumerate(labels.tolist()))
