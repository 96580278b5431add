"""The usual way to serve this: LitServe, transformers' dinov2-small at 224 px, and a cosine nearest neighbour."""

import io
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import litserve
import torch
from fastapi import Request
from safetensors.torch import load_file
from torch.nn.functional import normalize

from app.encoding.runtimes.precision import has_fast_bfloat16
from app.settings import usable_cores
from benchmarks.peers import DEVICE, load_model, preprocess
from benchmarks.server import free_port, wait_for
from benchmarks.timing import CLIENTS


class Tuning(NamedTuple):
    workers: int
    batch: int
    dtype: str


def tunings() -> list[Tuning]:
    """Return a worker for each core that the clients can keep busy, one worker that batches, and one that does not."""
    dtype = "bfloat16" if has_fast_bfloat16(DEVICE) else "float32"
    return [Tuning(min(CLIENTS, usable_cores()), 1, dtype), Tuning(1, CLIENTS, dtype), Tuning(1, 1, dtype)]


class Peer(litserve.LitAPI):  # type: ignore[misc]
    def __init__(self, index: Path, tuning: Tuning) -> None:
        super().__init__(max_batch_size=tuning.batch, batch_timeout=0.005 * (tuning.batch > 1))
        self.index, self.tuning = index, tuning

    def setup(self, device: str) -> None:
        torch.set_num_threads(usable_cores() // self.tuning.workers)
        self.model = load_model().to(getattr(torch, self.tuning.dtype))
        stored = load_file(self.index, device=DEVICE.type)
        self.known, self.labels = normalize(stored["embeddings"], dim=1), stored["labels"]

    def decode_request(self, request: Request) -> torch.Tensor:
        return preprocess(io.BytesIO(request["image"].file.read()))

    @torch.inference_mode()
    def predict(self, pixels: torch.Tensor) -> list[int] | int:
        found = self.model(pixels.view(-1, *pixels.shape[-3:]).to(DEVICE, self.model.dtype)).pooler_output.float()
        return self.labels[(found @ self.known.T).argmax(dim=1)].view(pixels.shape[:-3]).tolist()

    def encode_response(self, label: int) -> dict[str, int]:
        return {"label": label}


@contextmanager
def serving(index: Path, tuning: Tuning) -> Iterator[httpx.Client]:
    """`index` is a safetensors file of `embeddings` and their `labels`, which are numbers."""
    port = free_port()
    command = [sys.executable, "-m", __name__, str(port), str(index), *map(str, tuning)]
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as http,
        subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as process,
    ):

        def is_ready() -> bool:
            with suppress(httpx.TransportError):
                return http.get("/health").is_success
            return False

        try:
            wait_for(is_ready)
            yield http
        finally:
            os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    port, index, workers, batch, dtype = sys.argv[1:]
    api = Peer(Path(index), Tuning(int(workers), int(batch), dtype))
    litserve.LitServer(api, accelerator=DEVICE.type, devices=1, workers_per_device=int(workers)).run(
        host="127.0.0.1", port=int(port), num_api_servers=1, log_level="warning", generate_client_file=False
    )
