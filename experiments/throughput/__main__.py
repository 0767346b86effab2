"""Images a second, beside PyTorch with timm. Needs no network and no data.

    python -m experiments.throughput [--quick]

Each side and setting has a process of its own, and they take turns. Results are saved as they
come, and the same command goes on where it stopped. `python -m experiments.throughput.tables`
draws them.
"""

import argparse
import contextlib
import itertools
import json
import re
import shutil
import statistics
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from dataclasses import asdict
from pathlib import Path

from experiments.output import machine
from experiments.throughput.plan import SHAPES, comparisons, has_bfloat16
from experiments.throughput.tables import Record, markdown
from experiments.throughput.work import Job, jpegs
from experiments.throughput.worker import Worker
from hrl_jax.files import write_json

# Compiling takes minutes and timing seconds, so on a GPU several comparisons start at once.
_TOGETHER_ON_GPU = 3


@contextlib.contextmanager
def started(jobs: Sequence[Job], folder: Path, at_once: bool) -> Iterator[list[Worker]]:
    """A job that fails prints its traceback, and is missing from the results."""
    with contextlib.ExitStack() as stack:
        workers = []
        for job in jobs:
            workers.append(stack.enter_context(Worker(job, folder)))
            wait([] if at_once else [workers[-1].loading])
        for worker in workers:
            if error := worker.loading.exception():
                print(worker.job, *traceback.format_exception(error), file=sys.stderr)
        yield [worker for worker in workers if not worker.loading.exception()]
        for worker in workers:
            worker.shutdown(wait=False)


def take_turns(workers: Sequence[Worker], repeats: int, profiles: Path) -> Iterator[Record]:
    rounds = [[worker.rates() for worker in workers] for _ in range(repeats)]
    for worker, turns in zip(workers, zip(*rounds, strict=True), strict=True):
        job = {key: value for key, value in asdict(worker.job).items() if key != "lines"}
        figures = worker.finish(profiles)
        for line in worker.job.lines:
            rates = [round(turn[line], 2) for turn in turns]
            yield job | {"line": line, "median": statistics.median(rates), "rates": rates} | figures


def describe(row: Record) -> str:
    return "{task} {model} {size} {batch}".format(**row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", choices=SHAPES, help="by default gpu if there is one")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="training, on three shapes")
    parser.add_argument("--only", default="", help="a pattern, such as 'training resnet50'")
    parser.add_argument("--out", type=Path, help="by default experiments/results/throughput-*.json")
    arguments = parser.parse_args()
    on_gpu = bool(shutil.which("nvidia-smi"))
    name = arguments.shapes or ("gpu" if on_gpu else "cpu")
    title = name if on_gpu else f"{name}-{'bfloat16' if has_bfloat16() else 'float32'}"
    out = arguments.out or Path(__file__).parents[1] / "results" / f"throughput-{title}.json"
    earlier = json.loads(out.read_bytes()) if out.exists() else {**machine(), "rows": []}
    rows = earlier.pop("rows")
    if earlier != machine():
        sys.exit(f"error: {out} is from other hardware or versions. Delete it, or give --out.")
    done = {describe(row) for row in rows}
    missing = [
        comparison
        for comparison in comparisons(name, on_gpu)[: 3 if arguments.quick else None]
        if re.search(arguments.only, work := describe(asdict(comparison[0]))) and work not in done
    ]

    with tempfile.TemporaryDirectory() as scratch:
        for wave in itertools.batched(missing, _TOGETHER_ON_GPU if on_gpu else 1):
            jobs = list(itertools.chain(*wave))
            jpegs(Path(scratch), max(job.images for job in jobs))
            with started(jobs, Path(scratch), at_once=on_gpu) as workers:
                for comparison in wave:
                    own = [worker for worker in workers if worker.job in comparison]
                    new = list(take_turns(own, arguments.repeats, out.with_suffix(".profile")))
                    rows += new
                    write_json(out, {**machine(), "rows": rows})
                    print(markdown(new), flush=True)


if __name__ == "__main__":
    main()
