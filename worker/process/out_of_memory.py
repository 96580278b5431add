"""Telling a lack of memory from other errors. Most native libraries report it as a plain `RuntimeError`."""

import errno
import re

import torch

MESSAGES = re.compile(
    "|".join(
        (
            r"\bout of memory\b",  # CUDA's runtime and driver, and torch's allocators
            r"\bCU[A-Z]+_[A-Z_]*(ALLOC_FAILED|ALLOCATION_FAILED|OUT_OF_MEMORY)\b",  # cuBLAS, cuDNN and their kin
            r"\bbad[_ ]alloc(ation)?\b",  # C++, in torch and OpenVINO
            r"\bnot enough memory\b",  # torch's allocator on a CPU, and MKL
            # The C library, torch and oneDNN. OpenVINO goes on with "for" where a type or layout is at fault.
            r"\b(can't|cannot|could not|failed to) allocate memory\b(?! for (type|incompatible))",
            r"\bfailed to allocate \d+ bytes\b",  # OpenVINO on a CPU
            # oneDNN, with no room for a kernel's code. It goes on with "descriptor" where an operation is at fault.
            r"\bcould not create a primitive$",
        )
    ),
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether this error, or one that it was raised from, says that the machine or its GPU lacks memory."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno == errno.ENOMEM
    # Other kinds of error may quote a label or a file's name. Pillow's decoders raise an OSError without a number.
    if isinstance(error, RuntimeError | OSError) and MESSAGES.search(str(error)):
        return True
    if isinstance(error, BaseExceptionGroup) and any(map(is_out_of_memory, error.exceptions)):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)
