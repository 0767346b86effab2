import os
from pathlib import Path

import pytest

# PyTorch's idle threads would spin on the core that the other test process needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory, worker_id):
    """Tests share one cache with each other, in all processes, and none with the user."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HRL_CACHE", str(shared / "cache"))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds ham10000/, isic2017/, samples/ and tables/."""
    folder = os.environ.get("HRL_TEST_DATA")
    if not folder:
        pytest.skip("needs the real data sets: set HRL_TEST_DATA to their folder")
    return Path(folder)


@pytest.fixture
def gpu_forms(monkeypatch):
    """Traces what a GPU would run, on any hardware."""
    from hrl_jax import devices

    monkeypatch.setattr(devices, "tracing_for_cpu", lambda: False)
    monkeypatch.setattr(devices, "tracing_for_gpu", lambda: not devices._portable.value)
