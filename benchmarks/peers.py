"""What users would do instead: frozen dinov2-small's CLS embedding at 224 px, under three heads."""

import functools
import io
import threading
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from app.encoding.runtimes.precision import mixed_precision
from benchmarks.image_sets import Sample
from benchmarks.server import percent_right

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
RANDOM_FEATURES = 10_000
PATCH_BLOCK, BANK_PATCHES = 9, 8192  # the best single block for magnets, and a bank as large as Nightschool's

_embeddings: dict[bytes, Tensor] = {}
_lock = threading.Lock()


@functools.cache
def load_model() -> Any:
    from transformers import AutoModel

    return AutoModel.from_pretrained("facebook/dinov2-small").to(DEVICE).eval()


def preprocess(file: BinaryIO) -> Tensor:
    image = Image.open(file).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC)
    return ((torch.from_numpy(np.array(image)) / 255 - MEAN) / DEVIATION).permute(2, 0, 1).contiguous()


@torch.no_grad()
def embed(samples: Sequence[Sample]) -> Tensor:
    missing = [sample.image for sample in samples if sample.image not in _embeddings]
    for start in range(0, len(missing), 8):
        part = missing[start : start + 8]
        pixels = torch.stack([preprocess(io.BytesIO(data)) for data in part]).to(DEVICE)
        with mixed_precision(DEVICE):
            _embeddings.update(zip(part, load_model()(pixels).pooler_output.float(), strict=True))
    return torch.stack([_embeddings[sample.image] for sample in samples])


def nearest_neighbour(train: Tensor, labels: Tensor, test: Tensor) -> Tensor:
    """What a vector database gives."""
    return labels[(normalize(test, dim=1) @ normalize(train, dim=1).T).argmax(dim=1)]


def logistic(train: Tensor, labels: Tensor, test: Tensor) -> Tensor:
    """Logistic regression on standardised features, with the usual penalty (C = 1)."""
    mean, deviation = train.mean(dim=0), train.std(dim=0)
    head = torch.nn.Linear(train.shape[1], int(labels.max()) + 1, device=DEVICE)
    for weights in head.parameters():
        torch.nn.init.zeros_(weights)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = cross_entropy(head((train - mean) / deviation), labels) + head.weight.square().sum() / (2 * len(train))
        value.backward()
        return value.detach()

    optimiser.step(loss)
    return head((test - mean) / deviation).argmax(dim=1)


def random_ridge(train: Tensor, labels: Tensor, test: Tensor) -> Tensor:
    """RanPAC's head: random ReLU features under ridge regression, with the penalty chosen by leave-one-out error."""
    projection = torch.randn(train.shape[1], RANDOM_FEATURES, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    train, test = ((features @ projection).relu().double() for features in (train, test))
    values, vectors = torch.linalg.eigh(train @ train.T)
    targets = one_hot(labels).double()

    def solve(penalty: float) -> tuple[float, Tensor]:
        scaled = vectors / (values + penalty)
        dual = scaled @ (vectors.T @ targets)
        return float((dual / (scaled * vectors).sum(dim=1, keepdim=True)).square().mean()), dual

    _, dual = min((solve(float(values.mean()) * 10 ** (power / 2)) for power in range(-6, 3)), key=lambda fit: fit[0])
    return (test @ train.T @ dual).argmax(dim=1)


def peer_accuracies(train: Sequence[Sample], test: Sequence[Sample]) -> dict[str, float]:
    names = sorted({sample.label for sample in train})
    labels = torch.tensor([names.index(sample.label) for sample in train], device=DEVICE)
    heads = {"1-NN": nearest_neighbour, "logistic": logistic, "ridge": random_ridge}
    with _lock:
        known, asked = embed(train), embed(test)
        guesses = {name: head(known, labels, asked).tolist() for name, head in heads.items()}
    return {name: percent_right([names[guess] for guess in found], test) for name, found in guesses.items()}


@torch.no_grad()
def nearest_patch_distances(good: Sequence[Sample], asked: Sequence[Sample], seed: int) -> np.ndarray:
    """Plain nearest patches, as in PatchCore and AnomalyDINO: cosine distances [asked, side, side] to good patches."""

    def patches_of(sample: Sample) -> Tensor:
        with mixed_precision(DEVICE):
            hidden = load_model()(preprocess(io.BytesIO(sample.image))[None].to(DEVICE), output_hidden_states=True)
            return normalize(load_model().layernorm(hidden.hidden_states[PATCH_BLOCK])[0, 1:].float(), dim=1)

    with _lock:
        bank = torch.cat([patches_of(sample) for sample in good])
        bank = bank[torch.randperm(len(bank), generator=torch.Generator().manual_seed(seed))[:BANK_PATCHES]]
        distances = torch.stack([1 - (patches_of(sample) @ bank.T).amax(dim=1) for sample in asked])
    return distances.view(len(asked), 16, 16).cpu().numpy()
