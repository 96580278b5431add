"""Predictions at ten times the rate that the server can answer, and beside a bulk upload."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

from benchmarks.harness import Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import Sample, load, shots
from benchmarks.processes import resident_megabytes
from benchmarks.server import Classifier, Server
from benchmarks.timing import percentiles

SECONDS = 20


async def flood(classifier: Classifier, images: Sequence[Sample], rate: float) -> Figures:
    """Send at a fixed rate whatever comes back. An HTTP library would cost more than a refusal does."""
    server, memory = classifier.server, []
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    milliseconds: defaultdict[int, list[float]] = defaultdict(list)
    head = f"POST /v1{classifier.path}/predict HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Authorization: {server.http.headers['authorization']}\r\n"

    async def ask(image: bytes) -> None:
        started = time.monotonic()
        while idle and idle[-1][0].at_eof():
            idle.pop()[1].close()
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(f"{head}Content-Length: {len(image)}\r\n\r\n".encode() + image)
        reply = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(reply.partition(b"content-length:")[2].split()[0]))
        assert reply[9:12] == b"200" or (reply[9:12] == b"503" and b"retry-after" in reply), reply
        milliseconds[int(reply[9:12])].append(1000 * (time.monotonic() - started))
        idle.append((reader, writer))

    begun, count = time.monotonic(), int(SECONDS * rate)
    async with asyncio.TaskGroup() as group:
        for number, sample in zip(range(count), cycle(images)):
            await asyncio.sleep(begun + number / rate - time.monotonic())
            group.create_task(ask(sample.image))
            if number in (count // 4, count - 1):
                memory.append(resident_megabytes(server.process.pid))
    seconds = time.monotonic() - begun
    for _, writer in idle:
        writer.close()
    return {
        "sent a second": count / seconds,
        "answered a second": len(milliseconds[200]) / seconds,
        **percentiles("answer", milliseconds[200]),
        **percentiles("503", milliseconds[503]),
        "MB after a quarter": memory[0],
        "MB at the end": memory[1],
    }


def _taught(server: Server, data: Path) -> tuple[Classifier, list[Sample], list[Sample]]:
    classifier, train = server.create(), load(data / "grocery.zip", "train")
    classifier.teach(shots(train, 2, 0))
    asked = load(data / "grocery.zip", "test")[::6]
    classifier.settled(asked[:1])
    return classifier, train, asked


def overload(server: Server, data: Path, seed: int) -> Figures:
    classifier, _, asked = _taught(server, data)
    started = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(classifier.predict, ([sample] for sample in asked)))
    capacity = len(asked) / (time.monotonic() - started)
    return {"capacity a second": capacity} | asyncio.run(flood(classifier, asked, 10 * capacity))


def bulk(server: Server, data: Path, seed: int) -> Figures:
    classifier, train, asked = _taught(server, data)

    def timed(sample: Sample) -> float:
        started = time.monotonic()
        classifier.predict([sample])
        return 1000 * (time.monotonic() - started)

    idle, beside = [timed(sample) for sample in asked[:100]], []
    with ThreadPoolExecutor(4) as pool:
        uploads = [pool.submit(classifier.teach, train[start:1024:4]) for start in range(4)]
        for sample in cycle(asked):
            beside.append(timed(sample))
            if any(upload.done() for upload in uploads):
                break
    assert all(upload.result() for upload in uploads)
    return percentiles("idle", idle) | percentiles("beside 4 uploads", beside)


RUNS = {"overload": overload, "bulk": bulk}

if __name__ == "__main__":
    for name, figures in run_all(RUNS, parse_arguments(__doc__, list(RUNS))).items():
        print_table("Load", {name: figures})
