"""A process's seconds and memory."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HRL = (sys.executable, "-m", "hrl_jax")


def run(*command: Any) -> tuple[float, int, str]:
    """Seconds, peak megabytes without the mapped cache, and what it printed."""
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as messages:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=printed, stderr=messages)
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        printed.seek(0)
        messages.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{messages.read()}")
        return round(seconds, 2), peak // 1024, printed.read()
