"""Pretrained DINOv2, ViT and ResNet checkpoints behind one interface: a stem, blocks, and pooling."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from app.errors import BadInput

LOCAL_CROP_SIDE, GLOBAL_CROP_SIDE = 7, 16  # in patches: the two grids that DINOv2 was pretrained on


class Backbone(nn.Module, ABC):
    stride: int  # input sizes are multiples of this
    width: int  # of the features that `forward` returns
    taps: tuple[int, ...]  # features are pooled after these counts of blocks
    last_part_weight = 1.0

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @property
    @abstractmethod
    def blocks(self) -> list[nn.Module]: ...

    @abstractmethod
    def stem(self, pixels: Tensor) -> Tensor:
        """Map normalised pixels [batch, 3, size, size] to the first block's input."""

    @abstractmethod
    def pool(self, hidden: Tensor) -> list[Tensor]:
        """Summarise a block's output as parts of shape [batch, channels]."""

    def fit_size(self, size: int) -> None:
        """Prepare published weights for inputs of at most this size."""

    def use_plain_attention(self) -> None:
        """On a CPU, fused attention's backward pass alone takes a third of a training step."""
        self.model.set_attn_implementation("eager")

    def features(self, hidden: Tensor, *, after: int = 0) -> Tensor:
        """Join the pooled parts as [batch, width], from the output of the stem or of up to `taps[0]` blocks."""
        parts = self.pool(hidden) if after in self.taps else []
        for count, block in enumerate(self.blocks[after:], start=after + 1):
            hidden = block(hidden)
            if count in self.taps:
                parts += self.pool(hidden)
        # Each part gets unit mean square, so that none outweighs the others.
        *earlier, last = (nn.functional.normalize(part.float(), dim=1) * part.shape[1] ** 0.5 for part in parts)
        return torch.cat([*earlier, self.last_part_weight * last], dim=1)


class Transformer(Backbone):
    last_part_weight = 0.5  # the last block's mean patch largely repeats its class token

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        depth = model.config.num_hidden_layers
        self.stride = model.config.patch_size
        self.taps = tuple(sorted({max(1, depth * 2 // 3), depth}))
        self.width = 2 * len(self.taps) * model.config.hidden_size

    def pool(self, hidden: Tensor) -> list[Tensor]:
        tokens = self.model.layernorm(hidden)
        return [tokens[:, 0], tokens[:, 1:].mean(dim=1)]


class Dinov2(Transformer):
    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.model.encoder.layer)

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.embeddings(pixels)

    def fit_size(self, size: int) -> None:
        """Keep only the positions of the local crops, for a size that is nearer to theirs.

        The published table is jagged between the points that pretraining read, and other small grids fall between them.
        """
        embeddings, local = self.model.embeddings, LOCAL_CROP_SIDE * self.stride
        if local < self.model.config.image_size and 2 * (size // self.stride) < LOCAL_CROP_SIDE + GLOBAL_CROP_SIDE:
            tokens = embeddings.position_embeddings[:, : 1 + LOCAL_CROP_SIDE**2]
            table = embeddings.interpolate_pos_encoding(tokens, local, local)
            embeddings.position_embeddings = nn.Parameter(table.detach(), requires_grad=False)
            self.model.config.image_size = local


class Vit(Transformer):
    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.model.layers)

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.embeddings(pixels, interpolate_pos_encoding=True)


class ResNet(Backbone):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        depth = sum(model.config.depths)
        self.stride = 32
        self.taps = (depth - model.config.depths[-1], depth)
        self.width = sum(model.config.hidden_sizes[-2:])

    @property
    def blocks(self) -> list[nn.Module]:
        return [block for stage in self.model.encoder.stages for block in stage.layers]

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.embedder(pixels)

    def pool(self, hidden: Tensor) -> list[Tensor]:
        return [hidden.mean(dim=(2, 3))]


def load_backbone(folder: Path) -> Backbone:
    """Load a transformers checkpoint from safetensors, never with remote code."""
    import transformers  # takes seconds, and a process with a compiled runtime in its cache never needs it

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model_type = transformers.PreTrainedConfig.get_config_dict(folder)[0].get("model_type")
    families: dict[str, tuple[type[Backbone], str, dict[str, bool]]] = {
        "dinov2": (Dinov2, "Dinov2Model", {}),
        "vit": (Vit, "ViTModel", {"add_pooling_layer": False}),
        "resnet": (ResNet, "ResNetModel", {}),
    }
    if model_type not in families:
        raise BadInput(f"The backbone is a {model_type!r} model. Choose a DINOv2, ViT or ResNet checkpoint.")
    family, class_name, options = families[model_type]
    model, loading = getattr(transformers, class_name).from_pretrained(
        folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **options
    )
    if loading["missing_keys"]:
        raise BadInput(f"The backbone's file lacks weights, such as {min(loading['missing_keys'])!r}.")
    return family(model).eval()
