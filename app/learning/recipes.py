"""The options of a night. They live here, without torch, because the API checks them before the worker runs them."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal


def _between(default: float, low: float, high: float) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True, kw_only=True)
class Options:
    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    def __post_init__(self) -> None:
        for option in fields(self):
            if "range" in option.metadata:
                low, high = option.metadata["range"]
                if not low <= getattr(self, option.name) <= high:
                    raise ValueError(f"{option.name} must be between {low} and {high}")


@dataclass(frozen=True, kw_only=True)
class SleepOptions(Options):
    """Sleep on a pretrained backbone."""

    epochs: float = _between(20, 0.1, 1000)
    effort: float = _between(1, 0.01, 1000)  # scales the number of steps
    replay_per_label: int = _between(10, 1, 1000)  # older samples an epoch
    plastic_share: float = _between(1, 0, 1)  # of the backbone's blocks, from the top
    learning_rate: float = _between(4e-5, 0, 1e-2)
    blend: float = _between(0.8, 0, 1)  # the trained weights' share in an average with those the night began with
    augment: bool = True
    details: bool = True  # whether to try attending to small details first
    contrastive_weight: float = _between(0.5, 0, 100)
    elbo_weight: float = _between(0.1, 0, 100)
    retention: float = _between(0, 0, 1_000_000)  # divided by the square of the number of labels, it is a loss's weight


@dataclass(frozen=True, kw_only=True)
class PixelsOptions(Options):
    """Sleep on the convolutional VAE."""

    latent_width: int = _between(32, 2, 512)  # read by the first night only
    initial_steps: int = _between(1500, 1, 1_000_000)
    steps: int = _between(1200, 1, 1_000_000)
    learning_rate: float = _between(2e-3, 0, 1e-1)
    adapter: bool = True  # for the day's dreams, and for the day after
    dreams_only: bool = False
    augment: bool = True
    kl_weight: float = _between(0.2, 0, 100)
    contrastive: Literal["cosine", "margin", "none"] = "cosine"
    contrastive_weight: float = _between(200, 0, 10_000)
    margin: float = _between(50, 0, 10_000)


@dataclass(frozen=True, kw_only=True)
class SwrlOptions(Options):
    """What SWRL adds to the options of its kind of network. These defaults are the paper's."""

    preview: bool = True
    hippocampus: bool = True
    integration: Literal["learned", "constant", "none"] = "learned"
    replay: bool = False  # whether ripples train beside the day's images
    # The weight of keeping older ripples' features where they were. On a split of grocery's training set, later nights
    # gain nothing at 2, gain most at 0.3, and at 0 lose their gain in carrying the templates.
    anchoring: float = _between(0.5, 0, 1000)
    protection: Literal["moment", "literal"] = "moment"
    protected_energy: float = _between(0.95, 0, 1)
    ripples_per_label: int = _between(8, 1, 512)
    ripple_steps: int = _between(20, 0, 10_000)
    ripples_in_drift: bool = True


@dataclass(frozen=True, kw_only=True)
class PretrainedSwrlOptions(SleepOptions, SwrlOptions):
    preview: bool = False
    integration: Literal["learned", "constant", "none"] = "none"
    replay: bool = True
    # On splits of the training sets, 4 labels need a weight of about 4, and 81 labels gain nothing at a weight of 1.
    retention: float = _between(64, 0, 1_000_000)
    ripples_per_label: int = _between(24, 1, 512)
    top_learning_rate: float = _between(4e-5, 0, 1e-2)  # after the first night


@dataclass(frozen=True, kw_only=True)
class PixelsSwrlOptions(PixelsOptions, SwrlOptions):
    pass


AnySwrlOptions = PretrainedSwrlOptions | PixelsSwrlOptions

SWRL_PAPER_RECIPE: dict[str, Any] = {"preview": True, "integration": "learned", "replay": False}
SLEEP_PAPER_RECIPE: dict[str, Any] = {
    "steps": 800,
    "dreams_only": True,
    "augment": False,
    "kl_weight": 1.0,
    "contrastive": "margin",
    "contrastive_weight": 1.0,
}
PAPER_RECIPES: dict[type[Options], dict[str, Any]] = {
    PixelsOptions: SLEEP_PAPER_RECIPE,
    PixelsSwrlOptions: SWRL_PAPER_RECIPE,
    PretrainedSwrlOptions: SWRL_PAPER_RECIPE | {"retention": 0},
}
