import errno

import numpy as np
import openvino
import pytest
import torch

from worker.process.out_of_memory import is_out_of_memory

TOO_MUCH = 2**60  # bytes


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: bytearray(TOO_MUCH),
        lambda: np.empty(TOO_MUCH, np.uint8),
        lambda: torch.empty(TOO_MUCH, dtype=torch.uint8),
        lambda: openvino.Tensor(openvino.Type.u8, [TOO_MUCH]),
    ],
)
def test_each_librarys_failure_to_allocate_is_recognised_also_as_a_cause(allocate):
    with pytest.raises((MemoryError, RuntimeError)) as raised:
        allocate()
    wrapper = ValueError("The export failed")
    wrapper.__cause__ = raised.value
    assert all(map(is_out_of_memory, (raised.value, wrapper, ExceptionGroup("tasks", [wrapper]))))


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB."),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("cusolver error: CUSOLVER_STATUS_ALLOC_FAILED"),
        RuntimeError("Could not allocate memory for Tensor SizesAndStrides!"),
        RuntimeError("Failed to allocate 4096 bytes of memory"),
        RuntimeError("could not create a primitive"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
    ],
    ids=str,
)
def test_the_messages_of_a_gpu_and_of_native_code_are_recognised(error):
    assert is_out_of_memory(error)


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("The tensor has a non-zero number of elements, but its data is not allocated yet."),
        RuntimeError("Failed to allocate required number of vector registers"),
        RuntimeError("Cannot allocate memory for incompatible descriptors."),
        RuntimeError("Cannot allocate memory for type: dynamic"),
        torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
        KeyError("out of memory"),
        FileNotFoundError(errno.ENOENT, "No such file or directory", "out of memory.png"),
    ],
    ids=str,
)
def test_other_errors_are_not(error):
    assert not is_out_of_memory(error)
