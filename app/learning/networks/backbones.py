"""Pretrained DINOv2, SigLIP, ViT and ResNet checkpoints behind one interface: a stem, blocks, and pooling."""

from abc import ABC, abstractmethod
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from app.errors import BadInput
from app.learning.networks.pooling import Part, Weighting, join, pool, pool_odd

LOCAL_CROP_SIDE, GLOBAL_CROP_SIDE = 7, 16  # in patches: the two grids that DINOv2 was pretrained on
SMALLEST_GENERAL_VIEW = 168  # pixels; a backbone that never saw small crops learns too little from a smaller view


class Backbone(nn.Module, ABC):
    stride: int  # input sizes are multiples of this
    top_depth: int  # the blocks after this many are the top, which goes on learning when images are erased
    patch_depths: list[int]  # the patches that inspection compares are the sum of the outputs of these blocks
    parts: list[Part]  # in order of their blocks
    usual_patches: Tensor | None  # [kinds, channels], if a night has added the odd part
    smooths_positions = True  # for small grids; format 1 read the table as it was stored

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("usual_patches", None)

    @property
    @abstractmethod
    def blocks(self) -> list[nn.Module]: ...

    @abstractmethod
    def stem(self, pixels: Tensor) -> Tensor:
        """Map normalised pixels [batch, 3, size, size] to the first block's input."""

    def through(self, block: nn.Module, hidden: Tensor) -> Tensor:
        return block(hidden)

    @abstractmethod
    def tokens(self, hidden: Tensor) -> tuple[Tensor | None, Tensor]:
        """Return a block's output as its class token, if it has one, and its patches [batch, patches, channels]."""

    @abstractmethod
    def first_parts(self) -> list[Part]:
        """Return the pooling of format 1, whose manifests list none."""

    @abstractmethod
    def latest_parts(self) -> list[Part]: ...

    @property
    def trunk_width(self) -> int:
        """How many of the features are pooled below the top."""
        return sum(part.width for part in self.parts if part.block < self.top_depth)

    def view_size(self, input_size: int) -> int:
        """Views are crops, so at three quarters of a large input's size they show things at the scale it will."""
        return max(min(input_size, SMALLEST_GENERAL_VIEW), input_size * 3 // 4) // self.stride * self.stride

    def cut_positions(self, size: int) -> None:
        """Only DINOv2 has anything to do."""

    def use_plain_attention(self) -> None:
        """On a CPU, fused attention's backward pass alone takes a third of a training step."""
        self.model.set_attn_implementation("eager")

    def features(self, hidden: Tensor, *, after: int = 0) -> Tensor:
        """Given the output of the stem, or of `after` blocks, return the parts from there on as [batch, width]."""
        return self.features_and_patches(hidden, after=after)[0]

    def features_and_patches(self, hidden: Tensor, *, after: int = 0) -> tuple[Tensor, list[Tensor]]:
        parts, pooled, patches = [part for part in self.parts if part.block >= after], [], []
        for count in range(after, len(self.blocks) + 1):
            if count > after:
                hidden = self.through(self.blocks[count - 1], hidden)
            here = [part for part in parts if part.block == count]
            if here or count in self.patch_depths:
                tokens = self.tokens(hidden)
                patches += [tokens[1]] if count in self.patch_depths else []
                pooled += [self._pool(part, *tokens, patches) for part in here]
        return join(parts, pooled), patches

    def _pool(self, part: Part, class_token: Tensor | None, patches: Tensor, compared: list[Tensor]) -> Tensor:
        if part.weighting != "odd":
            return pool(part, class_token, patches)
        assert self.usual_patches is not None
        return pool_odd(patches[..., : part.width], sum(compared[1:], compared[0]), self.usual_patches)


class Transformer(Backbone):
    leading_tokens = 1  # before the patches; the first is the class token

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.stride, self.top_depth = model.config.patch_size, self._block_at(2 / 3)
        # Earlier blocks take a surface's grain for a defect, and later ones overlook small defects.
        self.patch_depths = [self._block_at(3 / 4), self._block_at(5 / 6)]
        self.parts = self.latest_parts()

    def _block_at(self, share: float) -> int:
        return max(1, int(self.model.config.num_hidden_layers * share + 1e-9))

    def tokens(self, hidden: Tensor) -> tuple[Tensor | None, Tensor]:
        tokens = self.model.layernorm(hidden)
        return tokens[:, 0], tokens[:, self.leading_tokens :]

    def first_parts(self) -> list[Part]:
        top, last, width = self.top_depth, self._block_at(1), self.model.config.hidden_size
        earlier = [Part(top, "class", width, 1), Part(top, "mean", width, 1)] if top < last else []
        return [*earlier, Part(last, "class", width, 1), Part(last, "mean", width, 0.5)]

    def latest_parts(self) -> list[Part]:
        """Chosen on splits of the benchmarks' training sets. Half the channels do as well for the lesser parts."""
        whole = self.model.config.hidden_size
        half = whole // 2
        return [
            Part(self._block_at(1 / 4), "centre", whole, 1.2),  # colour, which later blocks learnt to ignore
            Part(self._block_at(1 / 2), "centre", whole, 0.9),  # texture and print
            Part(self._block_at(2 / 3), "position", half, 0.35),
            Part(self._block_at(3 / 4), "centre", whole, 1),
            Part(self._block_at(1), "class", whole, 1.2),  # what kind of thing it is
            Part(self._block_at(1), "centre", half, 0.7),
            Part(self._block_at(1), "mean", half, 0.5),  # which also sees the corners
        ]


class Dinov2(Transformer):
    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.model.encoder.layer)

    def view_size(self, input_size: int) -> int:
        """What it learns on its local crops carries over to its global ones, at a fifth of the work."""
        side = input_size // self.stride
        return self.stride * min(side, max(LOCAL_CROP_SIDE, side * LOCAL_CROP_SIDE // GLOBAL_CROP_SIDE))

    def stem(self, pixels: Tensor) -> Tensor:
        embeddings, side = self.model.embeddings, pixels.shape[-1] // self.stride
        if not (self.smooths_positions and self._is_near_local(side)):
            return embeddings(pixels)
        # The published table is jagged between the points that pretraining read, and small grids fall between them.
        local = self._local_positions()
        grid = local[:, 1:].transpose(1, 2).unflatten(2, (LOCAL_CROP_SIDE, LOCAL_CROP_SIDE))
        positions = interpolate(grid.float(), (side, side), mode="bicubic").flatten(2).transpose(1, 2)
        class_token = (embeddings.cls_token + local[:, :1]).expand(len(pixels), -1, -1)
        return torch.cat([class_token, embeddings.patch_embeddings(pixels) + positions], dim=1)

    def cut_positions(self, size: int) -> None:
        """Keep only the positions of the local crops, as a version 0 of format 1 did for a small input."""
        if self._is_near_local(size // self.stride):
            self.model.embeddings.position_embeddings = nn.Parameter(self._local_positions().detach(), False)
            self.model.config.image_size = LOCAL_CROP_SIDE * self.stride

    def _is_near_local(self, side: int) -> bool:
        has_larger_table = LOCAL_CROP_SIDE * self.stride < self.model.config.image_size
        return has_larger_table and 2 * side < LOCAL_CROP_SIDE + GLOBAL_CROP_SIDE

    def _local_positions(self) -> Tensor:
        embeddings, size = self.model.embeddings, LOCAL_CROP_SIDE * self.stride
        return embeddings.interpolate_pos_encoding(
            embeddings.position_embeddings[:, : 1 + LOCAL_CROP_SIDE**2], size, size
        )


class Dinov2WithRegisters(Dinov2):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.leading_tokens = 1 + model.config.num_register_tokens

    def stem(self, pixels: Tensor) -> Tensor:
        """It was pretrained on a smoothed table of positions, and smooths it by itself."""
        return self.model.embeddings(pixels)


class Siglip(Transformer):
    """It has no class token. A head that attends to the last block's patches takes that part."""

    leading_tokens = 0

    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.model.encoder.layers)

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.embeddings(pixels, interpolate_pos_encoding=True)

    def through(self, block: nn.Module, hidden: Tensor) -> Tensor:
        return block(hidden, attention_mask=None)

    def tokens(self, hidden: Tensor) -> tuple[Tensor | None, Tensor]:
        return None, self.model.post_layernorm(hidden)

    def _pool(self, part: Part, class_token: Tensor | None, patches: Tensor, compared: list[Tensor]) -> Tensor:
        return super()._pool(part, self.model.head(patches) if part.weighting == "class" else None, patches, compared)


class Vit(Transformer):
    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.model.layers)

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.embeddings(pixels, interpolate_pos_encoding=True)


class ResNet(Backbone):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._stage_ends = list(accumulate(model.config.depths))
        self.stride, self.top_depth = 32, self._stage_ends[-2]
        self.patch_depths = [self._stage_ends[-2]]
        self.parts = self.latest_parts()

    @property
    def blocks(self) -> list[nn.Module]:
        return [block for stage in self.model.encoder.stages for block in stage.layers]

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.embedder(pixels)

    def tokens(self, hidden: Tensor) -> tuple[Tensor | None, Tensor]:
        return None, hidden.flatten(2).transpose(1, 2)

    def _part(self, stage: int, weighting: Weighting, weight: float) -> Part:
        return Part(self._stage_ends[stage], weighting, self.model.config.hidden_sizes[stage], weight)

    def first_parts(self) -> list[Part]:
        return [self._part(-2, "mean", 1), self._part(-1, "mean", 1)]

    def latest_parts(self) -> list[Part]:
        """Its last stages are wide, so colour and position come from the first, which is not."""
        early = [self._part(0, "centre", 1), self._part(0, "position", 0.4)]
        return [*early, self._part(-2, "centre", 1), self._part(-1, "mean", 1)]


def load_backbone(folder: Path) -> Backbone:
    """Load a transformers checkpoint from safetensors, never with remote code."""
    import transformers  # takes seconds, and a process with a compiled runtime in its cache never needs it

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model_type = transformers.PreTrainedConfig.get_config_dict(folder)[0].get("model_type")
    families: dict[str, tuple[type[Backbone], str, dict[str, bool]]] = {
        "dinov2": (Dinov2, "Dinov2Model", {}),
        "dinov2_with_registers": (Dinov2WithRegisters, "Dinov2WithRegistersModel", {}),
        "siglip": (Siglip, "SiglipVisionModel", {}),  # whose half for text is not loaded
        "siglip_vision_model": (Siglip, "SiglipVisionModel", {"vision_use_head": True}),
        "vit": (Vit, "ViTModel", {"add_pooling_layer": False}),
        "resnet": (ResNet, "ResNetModel", {}),
    }
    if model_type not in families:
        raise BadInput(f"The backbone is a {model_type!r} model. Choose a DINOv2, SigLIP, ViT or ResNet checkpoint.")
    family, class_name, options = families[model_type]
    model, loading = getattr(transformers, class_name).from_pretrained(
        folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **options
    )
    if loading["missing_keys"]:
        raise BadInput(f"The backbone's file lacks weights, such as {min(loading['missing_keys'])!r}.")
    return family(model).eval()
