"""The fastest precision that a device computes natively."""

import torch


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Other CPUs emulate bfloat16, which is several times slower than float32.
    return torch.cpu.get_capabilities().get("avx512_bf16", False)


def integer_weight_bits() -> int | None:
    """Return how many bits a weight may have in this CPU's 8-bit products, or None if those are not quick."""
    has = torch.cpu.get_capabilities().get
    if has("avx512_vnni") or has("avx_vnni"):
        return 8
    return 7 if has("avx2") else None  # without VNNI, two products are added in 16 bits


def mixed_precision(device: torch.device) -> torch.autocast:
    # Cached casts would go stale inside a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device), cache_enabled=False)
