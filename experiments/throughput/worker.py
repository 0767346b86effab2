"""Runs jobs of one side, each in a process of its own, and prints a line of JSON for each."""

import importlib
import json
import multiprocessing
import os
import resource
import sys
import time
from dataclasses import asdict
from pathlib import Path
from types import ModuleType

from experiments.throughput.work import Job, measure


def _run(side: ModuleType, job: Job, folder: Path, import_seconds: float) -> None:
    try:
        started = time.perf_counter()
        workload = getattr(side, job.task)(job, folder)
        setup_seconds = import_seconds + time.perf_counter() - started
        figures = measure(workload, setup_seconds, windows=1 if job.task == "spil" else 5)
        figures["peak_host_megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        figures["peak_device_megabytes"] = side.peak_device_bytes() / 2**20
        result = {name: round(value, 2) for name, value in figures.items()}
        print(json.dumps({"job": asdict(job), "device": side.hardware(), **result}), flush=True)
        if (job.side, job.line) == ("ours", "device") and side.hardware() != "cpu":
            side.trace(workload, folder / "profile" / f"{job.model}-{job.batch}")
    finally:
        for child in multiprocessing.active_children():
            child.terminate()


def main() -> None:
    folder, jobs = Path(sys.argv[1]), [Job(**job) for job in json.loads(sys.argv[2])]
    started = time.perf_counter()
    side = importlib.import_module(f"experiments.throughput.{jobs[0].side}")
    import_seconds = time.perf_counter() - started
    for job in jobs:
        # No job finds another's compiled code or decoded images, so its first repeat is cold.
        cache = folder / "_".join(map(str, asdict(job).values())).replace(" ", "_")
        os.environ.update(HRL_CACHE=str(cache), TORCHINDUCTOR_CACHE_DIR=str(cache))
        # Forking pays for the imports once. No device has been opened yet.
        arguments = side, job, folder, import_seconds
        process = multiprocessing.get_context("fork").Process(target=_run, args=arguments)
        process.start()
        process.join()


if __name__ == "__main__":
    main()
