"""Real processes: killed and resumed, on four devices, and on two hosts."""

import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import load_file

from hrl_jax.models.weights import load_weights

RECIPE = {
    "data.image_size": 48,
    "model.frozen_stages": 3,
    "train.few_images": 0,
    "precision": "float32",
    "test_time_augmentation": False,
    "train.batch_size": 64,
    "train.epochs": 2,
    "train.optimizer": "sgd",
    # At higher rates, rounding alone flips enough ReLUs to move an update by a hundredth.
    "train.learning_rate": 0.0005,
    "train.checkpoint_seconds": 0,
}


def start(workdir, hosts=1, devices=1):
    command = [sys.executable, "-m", "hrl_jax", "train", f"--workdir={workdir}"]
    command += [f"--config.{key}={value}" for key, value in RECIPE.items()]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", f"--hosts={hosts}"]
    return [
        subprocess.Popen(
            command + [*cluster, f"--host_index={index}"] * (hosts > 1),
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index in range(hosts)
    ]


def kill(processes):
    for process in processes:
        process.kill()
        process.communicate()


def finish(processes):
    try:
        outputs = [process.communicate(timeout=400) for process in processes]
    finally:
        kill(processes)
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return outputs


def kill_after_a_checkpoint(workdir, **cluster):
    processes, deadline = start(workdir, **cluster), time.monotonic() + 400
    while not any(path.name.isdigit() for path in workdir.glob("checkpoints/*")):
        if time.monotonic() > deadline or any(p.poll() is not None for p in processes):
            finish(processes)
        time.sleep(0.01)
    kill(processes)
    assert not (workdir / "metrics.json").exists()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    finish(start(workdir))
    return workdir


def assert_same_model(workdir, unbroken):
    found, expected = (load_file(w / "model/member0.safetensors") for w in (workdir, unbroken))
    assert found.keys() == expected.keys()
    start = load_weights("resnet18")
    for name, value in expected.items():
        update = np.linalg.norm(value - start.get(name, 0))
        assert np.linalg.norm(found[name] - value) <= update / 100, name
    found, expected = (
        np.loadtxt(w / "predictions/test.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3))
        for w in (workdir, unbroken)
    )
    np.testing.assert_allclose(found, expected, atol=5e-3)


def test_a_killed_run_resumes_to_the_very_same_predictions(unbroken, tmp_path):
    kill_after_a_checkpoint(tmp_path)
    ((_, messages),) = finish(start(tmp_path))
    assert "Resuming" in messages
    for name in ("predictions/test.csv", "model/member0.safetensors"):
        assert (tmp_path / name).read_bytes() == (unbroken / name).read_bytes()


def test_four_devices_give_the_weights_and_statistics_of_one(unbroken, tmp_path):
    finish(start(tmp_path, devices=4))
    assert_same_model(tmp_path, unbroken)


def test_two_hosts_killed_and_restarted_give_the_result_of_one(unbroken, tmp_path):
    kill_after_a_checkpoint(tmp_path, hosts=2)
    (first, messages), (second, _) = finish(start(tmp_path, hosts=2))
    assert "Resuming" in messages
    assert "Balanced accuracy" in first and "Balanced accuracy" not in second
    assert_same_model(tmp_path, unbroken)


def test_a_host_that_has_joined_others_still_ends_on_sigterm():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    program = (
        f"from hrl_jax import devices; devices.join_hosts({address!r}, 1, 0)\n"
        "import signal; signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGTERM
