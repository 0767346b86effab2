"""A process that holds one job's model, and times its lines on request."""

import importlib
import math
import multiprocessing
import os
import resource
import time
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from experiments.throughput.work import Job

_WINDOW_SECONDS = {"cpu": 1.5, "accelerator": 0.8}


class _Loaded:
    def __init__(self, job: Job, folder: Path) -> None:
        # No job finds another's compiled code or decoded images, so every start is cold.
        cache = str(folder / f"cache-{os.getpid()}")
        os.environ.update(HRL_CACHE=cache, TORCHINDUCTOR_CACHE_DIR=cache)
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        started = time.perf_counter()
        self.job, self.side = job, importlib.import_module(f"experiments.throughput.{job.side}")
        self.lines = getattr(self.side, job.task)(job, folder)
        self.first_step = self.lines[job.lines[0]](1)
        self.cold = time.perf_counter() - started
        self.pace = dict.fromkeys(job.lines, self.first_step)
        if self.side.hardware() != "cpu":
            # CUDA graphs are recorded on the second call. A DataLoader has its own warm-up.
            for name in {job.lines[0], *job.lines} - {"files"}:
                self.lines[name](3)
                self.pace[name] = self.lines[name](1)
        elif job.task != "spil":
            self.pace[job.lines[0]] = self.lines[job.lines[0]](2)  # The heap is still growing.
        self.side.rest()

    def rates(self) -> dict[str, float]:
        images = self.job.images if self.job.task == "spil" else self.job.batch
        if self.side.hardware() != "cpu" and self.job.task != "spil":
            self.lines[self.job.lines[0]](2)  # Takes back the memory that `rest` gave up.
        window = _WINDOW_SECONDS["cpu" if self.side.hardware() == "cpu" else "accelerator"]
        for name in self.job.lines:
            while True:
                steps = math.ceil(window / self.pace[name])
                self.pace[name] = self.lines[name](steps)
                if steps * self.pace[name] > window / 2:
                    break
        self.side.rest()
        return {name: images / pace for name, pace in self.pace.items()}

    def finish(self, profiles: Path) -> dict[str, Any]:
        job, device = self.job, self.side.hardware()
        figures = {
            "cold_seconds": self.cold,
            "compile_seconds": max(self.first_step - self.pace[job.lines[0]], 0),
            "peak_host_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
            "peak_device_megabytes": self.side.peak_device_bytes() / 2**20,
        }
        if (job.side, job.lines) == ("ours", ("device",)) and device != "cpu":
            self.side.trace(self.lines["device"], profiles / f"{job.model}-{job.batch}")
        return {"device": device} | {name: round(value, 1) for name, value in figures.items()}


_loaded: list[_Loaded] = []


def _load(job: Job, folder: Path) -> None:
    _loaded.append(_Loaded(job, folder))


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_loaded[0], method)(*arguments)


class Worker(ProcessPoolExecutor):
    def __init__(self, job: Job, folder: Path) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        self.job = job
        self.loading: Future[None] = self.submit(_load, job, folder)

    def rates(self) -> dict[str, float]:
        """Images a second on each line, over one window with no waiting inside it."""
        return self.submit(_call, "rates").result()

    def finish(self, profiles: Path) -> dict[str, Any]:
        return self.submit(_call, "finish", profiles).result()
