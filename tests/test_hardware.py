"""A GPU that torch sees but cannot use."""

import pytest
import torch

from app.encoding.runtimes.hardware import Hardware
from app.errors import NightschoolError

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@pytest.fixture(autouse=True)
def unusable_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_auto_warns_once_and_trains_on_the_cpu(caplog):
    assert [Hardware("auto", 1).name for _ in range(2)] == ["cpu", "cpu"]
    assert caplog.text.count("cannot use it") == 1
    weight = torch.ones(1, requires_grad=True)
    weight.sum().backward()
    torch.optim.AdamW([weight]).step()
    assert weight < 1


def test_cuda_is_refused_with_the_cause():
    with pytest.raises(NightschoolError, match=r"cannot use the GPU \(.+\)"):
        Hardware("cuda", 1)
