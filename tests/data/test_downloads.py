import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hrl_jax.data.downloads import DATA_SETS, download
from hrl_jax.data.sources import read_catalog
from hrl_jax.errors import UserError
from tests.data.builders import labels_of, zipped

BODY = bytes(range(256)) * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers["Range"]))
        if self.path not in server.files:
            self.send_error(404)
            return
        body = server.files[self.path]
        etag = f'"{zlib.crc32(body)}"'
        resumes = server.ranges and self.headers["Range"] and self.headers["If-Range"] == etag
        rest = body[int(self.headers["Range"][6:-1]) :] if resumes else body
        self.send_response(206 if resumes else 200)
        self.send_header("Content-Length", str(len(rest)))
        self.send_header("ETag", etag)
        self.end_headers()
        self.wfile.write(rest[: server.cuts.pop(0)] if server.cuts else rest)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, fresh_cache):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.cuts, server.ranges = {"/f": BODY}, [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HRL_ISIC_URL", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_transfer_is_taken_up_again(server, tmp_path, ranges):
    server.cuts, server.ranges = [1000], ranges
    download(f"{server.url}/f", tmp_path / "f")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [BODY]
    assert server.requests == [("/f", None), ("/f", "bytes=1000-")]


@pytest.mark.parametrize("later", [BODY, BODY[::-1]], ids=["same file", "changed file"])
def test_a_later_run_resumes_and_never_splices_two_files(server, tmp_path, later):
    server.cuts = [1000, 0, 0, 0]
    with pytest.raises(UserError, match="same command resumes"):
        download(f"{server.url}/f", tmp_path / "f")
    assert not (tmp_path / "f").exists()
    server.files["/f"] = later
    download(f"{server.url}/f", tmp_path / "f")
    assert server.requests[-1] == ("/f", "bytes=1000-")
    assert (tmp_path / "f").read_bytes() == later


def test_a_missing_file_is_one_error_with_its_address(server):
    with pytest.raises(UserError, match=f"{server.url}/2020/.*404"):
        read_catalog("isic2020")


def publish(server, name):
    """Serves two images for each split, under the official file names."""
    header, first, second = {
        "isic2017": ("image_id,melanoma,seborrheic_keratosis", "1,0", "0,0"),
        "isic2019": ("image,MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK", "1" + ",0" * 8, "0,1" + ",0" * 7),
        "isic2020": (
            "image_name,patient_id,benign_malignant,target",
            "P,malignant,1",
            "Q,benign,0",
        ),
    }.get(name, ("image,MEL,NV,BCC,AKIEC,BKL,DF,VASC", "1" + ",0" * 6, "0,1" + ",0" * 5))
    for path in DATA_SETS[name]:
        digit = 1 + ("Validation" in path) + 2 * ("Test" in path)
        a, b = f"ISIC_00000{digit}1", f"ISIC_00000{digit}2"
        stem = path[5:-4]
        table = (
            f"{header}\n{a},{first}\n{b},{second}\n"
            if "Truth" in path
            else f"image,sex\n{a},male\n"
        )
        if path.endswith(".csv"):
            body = table.encode()
        elif "Truth" in path:
            body = zipped("", {f"{stem}/{stem}.csv": table})
        else:
            body = zipped(f"{stem}/{a}.jpg {stem}/{b}.jpg")
        server.files[f"/{path}"] = body


@pytest.mark.parametrize(
    ("name", "splits"),
    [
        ("ham10000", {""}),
        ("isic2017", {"train", "validation", "test"}),
        ("isic2018", {"train", "validation", "test"}),
        ("isic2019", {"train", "test"}),
        ("isic2020", {""}),
    ],
)
def test_a_known_set_is_downloaded_once_with_its_licence_shown(server, capsys, name, splits):
    publish(server, name)
    catalog = read_catalog(name)
    assert (set(catalog.splits), len(catalog)) == (splits, 2 * len(splits))
    assert "Licence: CC" in capsys.readouterr().err
    assert labels_of(read_catalog(name)) == labels_of(catalog)
    assert len(server.requests) == len(DATA_SETS[name])


def test_labels_alone_download_no_images_and_shared_files_come_once(server):
    publish(server, "isic2018")
    read_catalog("ham10000", need_images=False)
    assert not any("Input" in path for path, _ in server.requests)
    read_catalog("isic2018")
    assert len(server.requests) == len(DATA_SETS["isic2018"])
