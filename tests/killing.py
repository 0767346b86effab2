"""Training that kills its own process as it is about to finish writing a file."""

import os
import re
import signal
import sys
from pathlib import Path

import hrl_jax


def train_until_killed(cache, log, fatal, **arguments):
    """Dies before the first rename that matches `fatal` and at which `log` has no death yet."""
    os.environ["HRL_CACHE"] = str(cache)
    log.touch()
    survived = log.read_text().splitlines()

    def before(event, details):
        if event == "os.rename":
            target = str(Path(os.fsdecode(details[1])).absolute())
            target = re.sub(r"\.partial-\w{8}-", "", target)
            if re.search(fatal, target) and target not in survived:
                log.write_text("\n".join([*survived, target]))
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(before)
    hrl_jax.train(**arguments)
