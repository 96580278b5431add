"""SWRL's learning code on its own, on the CPU and on a GPU if there is one. It needs no web or database."""

import copy
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from app.learning.recipes import SWRL_PAPER_RECIPE, PretrainedSwrlOptions
from app.learning.rows import fair_share
from tests.test_methods import BACKBONES, DEVICES, lessons_of, pictures, run_on, tiny
from worker.methods.swrl.consolidation import swrl
from worker.methods.swrl.cortex import cortex_of
from worker.methods.swrl.drift import fit_drift
from worker.methods.swrl.integration import learn_shares, mix
from worker.methods.swrl.probing import drift_probes
from worker.methods.swrl.protection import leading_directions, measure_use, projector, protected_basis
from worker.methods.swrl.shaping import measure_levels, shape, wake_small
from worker.methods.swrl.sketching import sketch
from worker.methods.swrl.workspace import Workspace
from worker.methods.training import train

CPU = torch.device("cpu")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def observed(backbone, count):
    cortex = cortex_of(tiny(backbone), CPU)
    return cortex, cortex.observe(pictures(count)[0])


@given(st.integers(0, 1000), st.integers(1, 12), st.floats(0.5, 0.999))
def test_the_protected_basis_is_the_smallest_that_holds_the_energy(seed, columns, energy):
    factor = torch.randn(8, columns, generator=seeded(seed)) * torch.logspace(0, -1, 8)[:, None]
    basis = protected_basis(leading_directions(factor, seeded()), energy)
    held = (basis.T @ factor).square().sum(dim=1).cumsum(dim=0) / factor.square().sum()
    assert torch.allclose(basis.T @ basis, torch.eye(basis.shape[1]), atol=1e-4)
    assert held[-1] > energy - 1e-3 and (held[:-1] < energy + 1e-3).all()


@pytest.mark.parametrize("backbone", BACKBONES)
def test_projected_training_keeps_old_outputs_and_learns_new_ones(backbone):
    moves = {}
    for energy in (0, 0.9999):
        cortex, hidden = observed(backbone, 2)
        old, new = hidden[:1], torch.randn(hidden[:1].shape, generator=seeded()).abs()
        before = cortex.encode(torch.cat([old, new]))
        aim = torch.randn(before.shape[1], generator=seeded())
        copies = old.repeat_interleave(512, dim=0)  # positions are drawn at random, and the faintest must be among them
        use = measure_use(cortex, copies, lambda mu, _, aim=aim: (mu @ aim).mean(), seeded(), literal=False)
        bases = {name: protected_basis(leading_directions(own, seeded()), energy) for name, own in use.items()}
        weights = [layer.weight.requires_grad_() for layer in cortex.layers.values()]

        def loss_of(aim=aim, cortex=cortex, new=new):
            return -(cortex(new) @ aim).sum()

        train(
            loss_of,
            [(weights, 3e-3)],
            iter([()] * 30),
            steps=30,
            run=run_on("cpu"),
            after_step=projector(cortex, bases),
        )
        moves[energy] = (cortex.encode(torch.cat([old, new])) - before).norm(dim=1)
    assert moves[0.9999][0] < moves[0][0] / 5
    assert moves[0.9999][1] > moves[0][1] / 4


@pytest.mark.parametrize("backbone", BACKBONES)
def test_shaped_ripples_recall_their_templates_without_copying_an_activation(backbone):
    (cortex, hidden), (images, labels) = observed(backbone, 16), pictures(16)
    past = lessons_of(labels, labels >= 0, images=images).past
    sketched = sketch(cortex, past, torch.arange(16), PretrainedSwrlOptions(), run_on("cpu"))
    mu, starts = cortex.encode(hidden), wake_small(cortex, sketched.select(sketched.keys.argsort()), seeded())
    ripples = shape(cortex, starts, mu, measure_levels(cortex, hidden), 60, run_on("cpu"))
    assert (cortex.encode(ripples) - mu).norm() < (cortex.encode(starts) - mu).norm() / 2
    assert not torch.isclose(starts.flatten(1)[:, -32:], hidden.float().flatten(1)[:, -32:]).all(dim=1).any()


def test_learned_shares_agree_with_both_models_better_than_constant_ones():
    cortex, hidden = observed("vit", 32)
    neocortex, ripples = cortex.weights(), (hidden[::2], hidden[1::2])
    hippocampus = {name: w + 0.05 * torch.randn(w.shape, generator=seeded()) for name, w in neocortex.items()}

    def encoded(weights):
        cortex.load(weights)
        return [normalize(cortex.encode(own), dim=1) for own in ripples]

    def disagreement(shares):
        old, new = encoded(mix(neocortex, hippocampus, shares))
        return (old - encoded(neocortex)[0]).square().sum() + (new - encoded(hippocampus)[1]).square().sum()

    learned = learn_shares(cortex, neocortex, hippocampus, ripples, 0.5, run_on("cpu"))
    assert all(len(learned[name]) == len(weight) for name, weight in neocortex.items())
    assert disagreement(learned) < disagreement({name: torch.tensor(0.5) for name in learned})


@given(st.integers(0, 1000))
def test_the_drift_map_follows_a_smooth_move_and_leaves_no_move_alone(seed):
    points = normalize(torch.randn(300, 8, generator=seeded(seed)), dim=1)
    moved = points + 0.1 * points @ torch.randn(8, 8, generator=seeded(seed + 1)) + 0.2
    assert (fit_drift(points[:250], moved[:250])(points[250:]) - moved[250:]).norm() < (moved - points)[250:].norm() / 8
    assert torch.equal(fit_drift(points, points)(moved), moved)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40), st.integers(1, 40))
def test_a_fair_share_shorts_no_label_while_another_is_two_ahead(labels, total):
    labels = torch.tensor(labels)
    rows = fair_share(labels, total, seeded())
    counts, available = labels[rows].bincount(minlength=6), labels.bincount(minlength=6)
    assert len(rows.unique()) == min(total, len(labels))
    assert (counts[counts < available] >= counts.max() - 1).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("has_memory", [True, False])
@pytest.mark.parametrize("recipe", [{}, SWRL_PAPER_RECIPE], ids=["default", "paper"])
def test_a_night_reads_no_older_image_adds_no_weight_and_carries_old_templates(device, backbone, has_memory, recipe):
    network, (images, labels) = tiny(backbone), pictures(48)
    images[24:, :, :, 2] += 60
    labels[24:] += 2
    options = PretrainedSwrlOptions(top_learning_rate=2e-3, effort=0.5, retention=0, **recipe)  # so that it drifts far
    memory, read = {}, set()
    if has_memory:
        first = swrl(
            network,
            lessons_of(labels[:24], labels[:24] >= 0, network(images[:24]).detach(), images),
            options,
            run_on(device),
        )
        network, memory = first.network.cpu(), first.memory
    before, shapes = network(images).detach(), {name: weight.shape for name, weight in network.state_dict().items()}

    def watched(rows):
        read.update(rows.tolist())
        return images[rows]

    lessons = lessons_of(labels, labels >= 2, before, has_image=labels >= 2)
    lessons = replace(lessons, images=watched, memory=memory, past=replace(lessons.past, images=watched))
    candidate = swrl(network, lessons, options, run_on(device))
    after = candidate.network.cpu()(images)[:24, 0]
    assert read == set(range(24, 48))
    assert {name: weight.shape for name, weight in candidate.network.state_dict().items()} == shapes
    # From templates alone, a SigLIP of random weights is carried less well: 0.44 to 0.95 is left, by its seed.
    most_left = 1 if (backbone, has_memory) == ("siglip", False) else 0.5
    assert (candidate.carried[:24, 0] - after).norm() < most_left * (before[:24, 0] - after).norm()
    assert set(labels[candidate.memory["keys"]].tolist()) == {0, 1, 2, 3}


@pytest.mark.parametrize(("keeps_images", "shares"), [(False, [1, 1 / 2, 1 / 4]), (True, [1, 1, 1])])
def test_later_nights_move_the_top_ever_less_where_templates_are_carried(keeps_images, shares):
    network, (images, labels) = tiny("vit"), pictures(48)
    labels[24:] += 2
    options = PretrainedSwrlOptions(effort=0.1)
    first = lessons_of(labels[:24], labels[:24] >= 0, network(images[:24]).detach(), images)
    memory = swrl(network, first, options, run_on("cpu")).memory
    lessons = lessons_of(labels, labels >= 2, network(images).detach(), images, (labels >= 2) | keeps_images)
    before, moves = cortex_of(network, CPU).weights(), []
    for number in (5, 10, 20):
        later = replace(lessons, memory=memory | {"nights": torch.tensor(number - 1)})
        after = cortex_of(swrl(copy.deepcopy(network), later, options, run_on("cpu")).network, CPU).weights()
        moves.append(float(torch.cat([(after[name] - before[name]).flatten() for name in before]).norm()))
    assert [move / moves[0] for move in moves] == pytest.approx(shares, rel=0.01)


@pytest.mark.parametrize(("replay", "shows_images"), [(True, False), (False, True)])
def test_after_replay_the_days_images_do_not_sway_the_drift_map(replay, shows_images):
    network, (images, labels) = tiny("vit"), pictures(16)
    cortex, options = cortex_of(network, CPU), PretrainedSwrlOptions(replay=replay)
    ripples = sketch(
        cortex, lessons_of(labels, labels >= 0, images=images).past, torch.arange(16), options, run_on("cpu")
    )
    probes = [
        drift_probes(
            Workspace(cortex, lessons_of(labels, labels >= 1, images=seen), options, seeded()), ripples, run_on("cpu")
        )
        for seen in (images, 255 - images)
    ]
    assert torch.equal(*probes) != shows_images
