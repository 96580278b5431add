"""What the benchmark commands share: their arguments, a server for each run, and a table of means over seeds."""

import argparse
import json
import logging
import queue
import statistics
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.server import Server, running

Figures = dict[str, float]
Benchmark = Callable[[Server, Path, int], Figures]  # a server, the data folder and a seed


def parse_arguments(
    description: str | None,
    names: Sequence[str],
    *,
    seeds: int = 1,
    more: Callable[[argparse.ArgumentParser], None] = lambda _: None,
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"what to run; by default all of: {', '.join(names)}")
    parser.add_argument("--data", type=Path, required=True, help="the folder of image sets")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--first-seed", type=int, default=0, help="to add seeds to an earlier run")
    parser.add_argument("--servers", type=int, default=1, help="runs at a time; above 1, timings mean nothing")
    parser.add_argument("--time-budget", type=float, metavar="SECONDS", help="limit each night's training")
    parser.add_argument("--verbose", action="store_true", help="also log each night's training and gate")
    parser.add_argument(
        "--results", type=Path, metavar="FILE", help="save each run there as it ends, and skip those saved"
    )
    more(parser)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("benchmarks").setLevel(logging.DEBUG if arguments.verbose else logging.INFO)
    arguments.names = arguments.names or list(names)
    return arguments


class ResultsFile:
    """A line of JSON for each run, so that a long table can be filled in pieces. Delete it when the code changes."""

    UNTELLING = frozenset({"names", "data", "seeds", "first_seed", "verbose", "results"})  # of a run's figures

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._file: Path | None = arguments.results
        options = {name: str(value) for name, value in vars(arguments).items() if name not in self.UNTELLING}
        self._setting = {"command": Path(sys.argv[0]).stem, "options": options}

    def find(self, name: str, seed: int) -> Figures | None:
        lines = self._file.read_text().splitlines() if self._file and self._file.exists() else []
        wanted = self._setting | {"name": name, "seed": seed}
        return next((saved["figures"] for saved in map(json.loads, lines) if saved["run"] == wanted), None)

    def add(self, name: str, seed: int, figures: Figures) -> None:
        if self._file:
            with self._file.open("a") as file:
                print(json.dumps({"run": self._setting | {"name": name, "seed": seed}, "figures": figures}), file=file)


def run_all(
    benchmarks: Mapping[str, Benchmark], arguments: argparse.Namespace, **environment: Any
) -> dict[str, Figures]:
    """Return each benchmark's means over the seeds. Single runs go to standard error as they end."""
    idle: queue.SimpleQueue[Server] = queue.SimpleQueue()
    results_file = ResultsFile(arguments)

    def run(name: str, seed: int) -> Figures:
        if (saved := results_file.find(name, seed)) is not None:
            return saved
        server = idle.get()
        try:
            figures = benchmarks[name](server, arguments.data, seed)
        except Exception:
            traceback.print_exc()  # at once: the other runs may go on for hours
            raise
        finally:
            idle.put(server)
        print(json.dumps({"name": name, "seed": seed} | figures), file=sys.stderr, flush=True)
        results_file.add(name, seed, figures)
        return figures

    with ExitStack() as stack, ThreadPoolExecutor(arguments.servers) as pool:
        for server in pool.map(lambda _: stack.enter_context(running(**environment)), range(arguments.servers)):
            server.time_budget_seconds = arguments.time_budget
            idle.put(server)
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        runs = {name: [pool.submit(run, name, seed) for seed in seeds] for name in arguments.names}
        results = {name: [future.result() for future in own] for name, own in runs.items()}
    return {name: {key: statistics.mean(run[key] for run in own) for key in own[0]} for name, own in results.items()}


def print_table(title: str, rows: Mapping[str, Figures]) -> None:
    columns = list(dict.fromkeys(column for figures in rows.values() for column in figures))
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, figures in rows.items():
        print(f"| {name} | {' | '.join(f'{figures[c]:.1f}' if c in figures else '' for c in columns)} |")
