import socket

import pytest


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """A mistake in these tests must not start a real download."""
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **keywords):
        if host != "127.0.0.1":
            pytest.fail(f"tried to reach {host}")
        return resolve(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def fresh_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("fresh-cache")
    monkeypatch.setenv("HRL_CACHE", str(folder))
    return folder
