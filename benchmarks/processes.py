"""Looking at the processes that a server started. Linux only."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(FileNotFoundError, ProcessLookupError):
                children += map(int, file.read_text().split())
    return [found for child in children for found in (child, *descendants(child))]


def is_alive(pid: int) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def have_ended(pids: Iterable[int]) -> bool:
    return not any(map(is_alive, pids))


def resident_megabytes(pid: int, field: str = "VmRSS") -> float:
    [line] = (line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1000


def peak_megabytes(pid: int) -> float:
    return resident_megabytes(pid, "VmHWM")
