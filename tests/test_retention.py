"""Retention: training on a few labels leaves the network's other features as they were."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from app.learning.recipes import PretrainedSwrlOptions
from app.learning.rows import label_means
from tests.test_methods import BACKBONES, DEVICES, lessons_of, pictures, run_on, tiny
from tests.test_swrl import CPU, seeded
from worker.methods.retention import retention_loss, retention_strength
from worker.methods.swrl.consolidation import swrl


@given(st.integers(0, 1000), st.integers(2, 6), st.floats(0.1, 10))
def test_only_a_move_across_the_labels_span_counts_whatever_the_size_of_the_features(seed, label_count, size):
    mu, moves = torch.randn(2, 24, 12, generator=seeded(seed))
    labels = torch.arange(24) % label_count
    along = torch.randn(24, label_count, generator=seeded(seed)) @ label_means(mu, labels, label_count)
    loss = retention_loss(mu, labels, 64, CPU)
    assert loss(along) < 1e-6 < loss(moves)
    assert float(loss(moves + along)) == pytest.approx(float(loss(moves)), rel=1e-3)
    scaled = retention_loss(size * mu, labels, 64, CPU)
    assert float(scaled(size * moves)) == pytest.approx(float(loss(moves)), rel=1e-3)


def test_it_is_left_out_where_there_are_many_labels():
    mu, strength = torch.randn(80, 64, generator=seeded()), PretrainedSwrlOptions().retention
    assert [retention_loss(mu, torch.arange(80) % count, strength, CPU) is None for count in (35, 36)] == [False, True]


def test_it_is_left_out_only_where_the_network_cannot_tell_the_days_labels_apart():
    labels, noise = torch.arange(200) % 4, torch.randn(200, 2, 16, generator=seeded())

    def strength(places, fresh):
        return retention_strength(lessons_of(labels, fresh, noise + torch.tensor(places)[labels, None, None]), 64)

    assert strength([0, 5, 9, 9], labels >= 2) == 0
    assert strength([0, 0, 8, 9], labels >= 2) == 64
    assert strength([0, 5, 9, 9], labels == 3) == 64  # one label alone shows nothing


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("is_first_night", [True, False])
def test_a_night_moves_unseen_images_less_with_it(device, backbone, is_first_night):
    (images, labels), distances = pictures(48), []
    taught, unseen, labels = images[:32], images[32:], labels[:32]
    default = PretrainedSwrlOptions(learning_rate=1e-3, top_learning_rate=1e-3, effort=0.5, details=False)
    for options in (default, replace(default, retention=0)):
        network = tiny(backbone)
        before, fresh = network(unseen)[:, 0].detach(), (torch.arange(32) >= 8) | is_first_night
        candidate = swrl(network, lessons_of(labels, fresh, network(taught).detach(), taught), options, run_on(device))
        distances.append((candidate.network.cpu()(unseen)[:, 0] - before).norm())
    assert distances[0] < distances[1] / 2
