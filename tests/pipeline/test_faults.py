"""Kills while writing, runs side by side, a broken network, and places that cannot be written."""

import http.server
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import hrl_jax
from hrl_jax.cli.main import main
from tests.killing import train_until_killed

DATA = Path(__file__).parents[1] / "stored/format1/data"
RECIPE = {
    "model.name": "pixels",
    "data.image_size": 32,
    "spil.hidden": 8,
    "train.batch_size": 8,
    "train.epochs": 2,
    "train.learning_rate": 3e-5,
}
# A pattern of the files at which to die. "." is every one, which takes minutes.
FATAL = os.environ.get("HRL_TEST_KILLS") or (
    r"\.rgb$|fold0/member0/confusing|fold1/member1/2$|/model$|metrics\.json"
)
PLANS = {"folds of an ensemble": {"folds": 2, "ensemble.members": "hrl,baseline"}}
PLANS |= {"one model": {}} if "HRL_TEST_KILLS" in os.environ else {}


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["hrl_jax.pipeline.train", "tensorboardX"])
    return context


def outcome(run):
    kept = ("model/**/*.*", "predictions/*", "split.csv", "confusing.csv")
    return {str(p.relative_to(run)): p.read_bytes() for pattern in kept for p in run.glob(pattern)}


@pytest.mark.parametrize("plan", PLANS)
def test_a_run_killed_while_it_writes_ends_like_an_unbroken_one(processes, tmp_path, plan):
    job = {"data": DATA, "config": "hrl", "overrides": RECIPE | PLANS[plan]}
    log, endings = tmp_path / "deaths", []
    while 0 not in endings:
        process = processes.Process(
            target=train_until_killed,
            args=(tmp_path / "cache", log, FATAL),
            kwargs=job | {"workdir": tmp_path / "broken"},
        )
        process.start()
        process.join()
        endings.append(process.exitcode)
        assert process.exitcode in (0, -signal.SIGKILL)
    assert len(endings) > 5
    hrl_jax.train(**job, workdir=tmp_path / "whole")
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    assert not list((tmp_path / "broken").rglob(".partial*"))


def test_two_runs_fill_one_cache_at_once_and_a_third_mends_its_programs(processes, tmp_path):
    def start(name):
        job = {"data": DATA, "config": "hrl", "overrides": RECIPE, "workdir": tmp_path / name}
        arguments = tmp_path / "cache", tmp_path / "deaths", "^$"
        process = processes.Process(target=train_until_killed, args=arguments, kwargs=job)
        process.start()
        return process

    for process in [start("a"), start("b")]:
        process.join()
    programs = list((tmp_path / "cache/compiled").glob("*step*-cache"))
    assert programs
    for path in programs:
        path.write_bytes(path.read_bytes()[:100])
    start("c").join()
    assert outcome(tmp_path / "a") == outcome(tmp_path / "b") == outcome(tmp_path / "c") != {}
    assert all(path.stat().st_size > 100 for path in programs)


def test_a_runs_own_config_file_repeats_and_resumes_it(tmp_path, capsys):
    changes = RECIPE | {"ensemble.members": "hrl,baseline", "train.epochs": 1}
    hrl_jax.train(DATA, config="hrl", overrides=changes, workdir=tmp_path)
    main(["train", f"--data={DATA}", f"--workdir={tmp_path}", f"--config={tmp_path}/config.json"])
    assert "already finished" in capsys.readouterr().err


def test_a_download_that_breaks_off_is_one_error(tmp_path):
    class Breaking(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in ("Content-Length", "1000"), ("ETag", "a"), ("X-Repo-Commit", "b" * 40):
                self.send_header(*header)
            self.end_headers()

        do_GET = do_HEAD

    program = "import time; time.sleep = lambda _: 0; from hrl_jax.cli.main import main; main()"
    with http.server.HTTPServer(("127.0.0.1", 0), Breaking) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": tmp_path}
        ended = subprocess.run(
            [sys.executable, "-c", program, "audit", f"--data={DATA}", f"--workdir={tmp_path}/a"],
            env=os.environ | hub,
            capture_output=True,
            text=True,
        )
        server.shutdown()
    assert ended.stderr.splitlines()[-1].startswith("error: cannot fetch the weights")
    assert ended.returncode == 1 and "Traceback" not in ended.stderr


def test_a_cache_that_cannot_be_made_is_named_with_the_fix(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HRL_CACHE", str(tmp_path / "file"))
    with pytest.raises(SystemExit, match="Set HRL_CACHE"):
        main(["prepare", f"--data={DATA}", f"--out={tmp_path}/out"])
