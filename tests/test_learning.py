"""Properties of the day's maths."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from app.learning.evidence.calibration import calibrate, fit_scale
from app.learning.evidence.groups import find_groups
from app.learning.evidence.part_weights import fit_part_weights
from app.learning.evidence.review import most_useful
from app.learning.evidence.sample_map import lay_out
from app.learning.matching.adapter import Plain, fit_whitening
from app.learning.matching.confidence import Calibration
from app.learning.matching.elbo_adapter import ElboAdapter, fit_elbo_adapter
from app.learning.matching.scores import score
from app.learning.matching.support import Member, SupportSet
from app.learning.networks.elbo import divergence, draw, reconstruction
from app.learning.networks.network import as_floats
from app.learning.networks.pixels import ConvolutionalVae
from app.learning.networks.pooling import Part, pool
from app.learning.networks.pretrained import Bypass, FeatureVae

WIDTH = 24
seeds = st.integers(0, 10_000)


def clusters(counts, seed=0, *, spread=0.3, centres_seed=0):
    centres = torch.randn(len(counts), WIDTH, generator=torch.Generator().manual_seed(centres_seed + 10**6))
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return centres[labels] + spread * torch.randn(
        len(labels), WIDTH, generator=torch.Generator().manual_seed(seed)
    ), labels


def scores(adapter, queries, mu, labels):
    return score(adapter, queries, mu, labels, torch.ones(len(mu), dtype=torch.bool), label_count=int(labels.max()) + 1)


def test_whitening_ignores_a_direction_that_varies_within_labels():
    spread = torch.tensor([6.0] * 6 + [0.4] * (WIDTH - 6))
    (mu, labels), (queries, truth) = clusters([8] * 10, spread=spread), clusters([50] * 10, 1, spread=spread)
    plain, whitened = (
        (scores(a, queries, mu, labels)[0].argmax(1) == truth).float().mean()
        for a in (Plain(), fit_whitening(mu, labels))
    )
    assert whitened > plain + 0.25


@given(seeds, st.lists(st.integers(1, 30), min_size=1, max_size=5))
def test_a_taught_image_is_answered_with_its_label_even_as_a_correction(seed, counts):
    mu, labels = clusters(counts, seed)
    labels[0] = labels[-1]
    found, signs = scores(fit_whitening(mu, labels), mu, mu, labels)
    assert torch.equal(found.argmax(dim=1), labels)
    assert signs.distance.max() < 1e-3


def test_a_label_of_five_competes_with_one_of_two_thousand():
    (mu, labels), (queries, truth) = clusters([2000, 5, 5], spread=1.0), clusters([200] * 3, 1, spread=1.0)
    hits = scores(fit_whitening(mu, labels), queries, mu, labels)[0].argmax(dim=1) == truth
    assert hits.view(3, -1).float().mean(dim=1).min() > 0.85


@given(seeds, st.lists(st.tuples(st.integers(0, 11), st.none() | st.sampled_from("abc")), max_size=40))
def test_a_support_set_after_any_changes_answers_like_a_new_one(seed, changes):
    mu, _ = clusters([6, 7], seed)

    def member(row, label):
        return Member(sample_id=str(row), label_id=label, mu=mu[row].numpy(), fresh=True, trained=False, has_image=True)

    adapter = fit_whitening(*clusters([6, 7], seed))
    changed, rebuilt, members = SupportSet(adapter, Calibration()), SupportSet(adapter, Calibration()), {}
    for row, label in [*changes, (12, "a")]:
        if label is None:
            changed.remove([str(row)])
            members.pop(row, None)
        else:
            members[row] = member(row, label)
            changed.put([members[row]])
    rebuilt.put(list(members.values()))
    [one], [other] = (s.answer(mu[:1] + 0.3, allowed=None, top_k=9, neighbor_count=20) for s in (changed, rebuilt))
    assert dict(one.candidates) == pytest.approx(dict(other.candidates), abs=1e-4)
    assert {m.sample_id for m, _ in one.neighbors} == {str(row) for row in members}


@pytest.mark.parametrize("allowed", [None, [str(label) for label in range(0, 300, 2)], ["0", "7"]])
def test_a_large_support_set_answers_from_its_shortlist_as_from_everything(allowed, monkeypatch):
    mu, labels = clusters([3000] + [20] * 299, spread=0.5)
    labels[5] = 298  # a correction, far from its label's prototype
    members = [
        Member(sample_id=str(row), label_id=str(label), mu=own, fresh=True, trained=False, has_image=True)
        for row, (own, label) in enumerate(zip(mu.numpy(), labels.tolist(), strict=True))
    ]
    adapter, queries = fit_whitening(mu, labels), torch.cat([mu[5:6], clusters([1] * 300, 1, spread=0.5)[0][::2]])
    large = SupportSet(adapter, Calibration(), members)
    monkeypatch.setattr("app.learning.matching.support.MOST_COMPARED", len(members))
    whole = SupportSet(adapter, Calibration(), members)
    for support in (large, whole):
        support.remove(["0", "4000"])
    found, exact = (s.answer(queries, allowed=allowed, top_k=1, neighbor_count=1) for s in (large, whole))
    assert large._is_large
    assert [a.candidates[0][0] for a in found] == [a.candidates[0][0] for a in exact]
    assert [a.neighbors[0][0].sample_id for a in found] == [a.neighbors[0][0].sample_id for a in exact]
    assert [a.novelty for a in found] == pytest.approx([a.novelty for a in exact], abs=0.01)
    assert [a.candidates[0][1] for a in found] == pytest.approx([a.candidates[0][1] for a in exact], abs=0.05)


@given(st.floats(8, 60))
def test_the_scale_is_recovered_from_labels_drawn_with_it(scale):
    generator = torch.Generator().manual_seed(0)
    drawn = torch.randn(3000, 5, generator=generator) * 1.5 / scale
    labels = torch.multinomial((scale * drawn).softmax(dim=1), 1, generator=generator)[:, 0]
    assert fit_scale(drawn, labels) == pytest.approx(scale, rel=0.15)


def test_calibration_is_not_fooled_by_bursts_of_near_duplicates():
    mu, labels = clusters([15] * 4)
    mu, labels = mu.repeat(4, 1) + 0.01 * clusters([240], 5, spread=1.0)[0], labels.repeat(4)
    adapter, everyone = fit_whitening(mu, labels), torch.ones(len(mu), dtype=torch.bool)
    calibration = calibrate(adapter, mu, labels, everyone, ~everyone)
    known, strange = (scores(adapter, clusters([50] * 4, 1, centres_seed=c)[0], mu, labels)[1] for c in (0, 1))
    assert (calibration.novelty(known) > 0.5).float().mean() < 0.05
    assert (calibration.novelty(strange) > 0.5).float().mean() > 0.95
    assert calibrate(adapter, mu, labels, ~everyone, everyone) == Calibration()


@given(seeds, st.sampled_from([0.1, 1.0]))
def test_near_duplicates_share_a_group_however_alike_the_whole_label_is(seed, spread):
    mu, labels = clusters([10, 10], seed, spread=spread)
    first = find_groups(mu, labels)
    assert len(first.unique()) >= 18
    copies = mu + 0.05 * spread * torch.randn(mu.shape, generator=torch.Generator().manual_seed(seed + 1))
    groups = find_groups(torch.cat([mu, copies]), labels.repeat(2), torch.cat([first, first * 0 - 1]), first_number=20)
    assert torch.equal(groups, first.repeat(2))


@given(seeds)
def test_the_head_starts_as_the_identity_and_can_be_inverted(seed):
    features, _ = clusters([5], seed)
    assert torch.equal(FeatureVae(WIDTH)(features)[:, 0], features)
    bypass = Bypass(WIDTH).requires_grad_(False)
    bypass.up.normal_(std=0.03, generator=torch.Generator().manual_seed(seed))
    assert not torch.allclose(bypass(features), features, atol=0.01)
    assert torch.allclose(bypass.invert(bypass(features)), features, atol=1e-4)


@given(seeds)
def test_divergence_and_draws_match_the_normal_distribution(seed):
    templates = torch.randn(3, 2, 4, generator=torch.Generator().manual_seed(seed))
    normal = torch.distributions.Normal(templates[:, 0], (templates[:, 1] / 2).exp())
    expected = torch.distributions.kl_divergence(normal, torch.distributions.Normal(0, 1)).sum(dim=1)
    assert torch.allclose(divergence(templates), expected, atol=1e-4)
    assert torch.allclose(normal.cdf(draw(templates, torch.ones(3, 4))), torch.tensor(0.8413), atol=1e-3)


def test_the_papers_adapter_lowers_the_days_loss_and_leaves_old_matches_alone():
    torch.manual_seed(0)
    vae, images = (
        ConvolutionalVae(input_size=16, width=8, adapter="elbo").eval(),
        torch.full((4, 16, 16, 3), 255).byte(),
    )
    vae.encoder[-2].bias.data += 1
    adapter = fit_elbo_adapter(vae, images)
    before, after = vae(images), adapter.adapt(vae(images))
    losses = [(reconstruction(vae.decoder(t[:, 0]), as_floats(images)) + divergence(t)).mean() for t in (before, after)]
    assert losses[1] < losses[0]

    adapter, mu = ElboAdapter(torch.randn(2, 8, 8), torch.randn(2, 8)), torch.randn(6, 8)
    fresh = torch.tensor([False] * 3 + [True] * 3)
    found = adapter.queries(mu).directions @ adapter.templates(mu, fresh).directions.T
    adapted = adapter.adapt(mu[:, None].expand(-1, 2, -1))[:, 0]
    for columns, form in ((~fresh, mu), (fresh, adapted)):
        assert torch.allclose(
            found[:, columns], torch.cosine_similarity(form[:, None], form[columns], dim=2), atol=1e-5
        )


@given(st.integers(0, 1000), st.integers(2, 5))
@settings(max_examples=8)
def test_the_map_keeps_clusters_together_and_within_its_square(seed, label_count):
    mu, labels = clusters([10] * label_count, seed, centres_seed=seed)
    points = lay_out(mu)
    assert ((points >= 0) & (points <= 1)).all()
    assert (labels[torch.cdist(points, points).fill_diagonal_(9).argmin(dim=1)] == labels).float().mean() > 0.9


@pytest.mark.parametrize("count", [0, 1, 2, 3, 30])
def test_identical_templates_still_have_a_place_on_the_map(count):
    points = lay_out(torch.ones(count, 8))
    assert points.shape == (count, 2) and points.isfinite().all()


@given(st.integers(0, 1000), st.integers(1, 12))
def test_the_queue_starts_with_the_most_doubt_and_puts_its_copy_last(seed, count):
    generator = torch.Generator().manual_seed(seed)
    directions = torch.nn.functional.normalize(torch.randn(count, 32, generator=generator), dim=1)
    margins = 0.9 * torch.rand(count, generator=generator)
    first = int(margins.argmin())
    rows = [*range(count), first]
    order = most_useful(directions[rows], margins[rows], 99)
    assert (order[0], order[-1], sorted(order)) == (first, count, list(range(count + 1)))


@given(seeds, st.integers(0, 2))
@settings(max_examples=15)
def test_a_classifier_weighs_up_the_part_that_tells_its_labels_apart(seed, telling):
    parts = [Part(1, weighting, WIDTH, 1) for weighting in ("centre", "position", "class")]
    signal, labels = clusters([10] * 6, seed, spread=2.0)
    stretches = list(2 * torch.randn(3, 60, WIDTH, generator=torch.Generator().manual_seed(seed + 1)))
    stretches[telling] = signal
    mu = torch.cat(stretches, dim=1)
    weights = fit_part_weights(mu, labels, parts)
    assert weights.argmax() == telling
    # Near-duplicates prove nothing, so that two bursts leave the weights alone.
    assert torch.equal(fit_part_weights(mu[[0, 0, 0, 29, 29, 29]], labels[[0, 0, 0, 29, 29, 29]], parts), torch.ones(3))


def test_pooling_by_position_tells_a_mirror_image_apart_and_the_means_do_not():
    patches = torch.randn(1, 4, 4, 8, generator=torch.Generator().manual_seed(0))
    for weighting in ("mean", "centre", "position"):
        plain, mirrored = (
            pool(Part(1, weighting, 8, 1), None, grid.flatten(1, 2)) for grid in (patches, patches.flip(2))
        )
        signs = torch.tensor([-1 if weighting == "position" else 1] * 4 + [1] * 4)
        assert plain.abs().min() > 0 and torch.allclose(mirrored, signs * plain, atol=1e-6)
