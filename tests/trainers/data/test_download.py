import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
from PIL import Image

from aoa.trainers.data import DataSource, download, load_dataset
from aoa.trainers.errors import InputError
from tests.support.sample_files import write_scenes

SCENE = "train/sat/1_15.tiff"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path[1:]
        path = server.root / name
        if path.name == "index.html":
            links = [f'<a href="../../elsewhere//{file.name}">x</a>' for file in path.parent.iterdir()]
            content = "".join(links).encode()
        else:
            content = path.read_bytes()
        etag = f'"{zlib.crc32(content)}"'
        is_range = server.supports_ranges and (server.ignores_if_range or self.headers.get("If-Range", etag) == etag)
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1]) if is_range else 0
        server.requests.append((name, offset))
        self.send_response(206 if offset else 200)
        if offset:
            self.send_header("Content-Range", f"bytes {offset}-{len(content) - 1}/{len(content)}")
        if server.sends_etag:
            self.send_header("ETag", etag)
        if server.sends_length:
            self.send_header("Content-Length", str(len(content) - offset))
        self.end_headers()
        self.wfile.write(content[offset:][: server.size_limits.get(name)])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.requests, server.size_limits = tmp_path / "site", [], {}
        server.supports_ranges, server.ignores_if_range, server.sends_etag, server.sends_length = (
            True,
            False,
            True,
            True,
        )
        for split, count in (("train", 3), ("valid", 1), ("test", 1)):
            write_scenes(server.root / split, count, "sat/{}_15.tiff", "map/{}_15.tif")
        monkeypatch.setattr(download, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(download, "RETRY_SECONDS", (0,))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("AOA_TUNE_CACHE", str(tmp_path / "cache"))
        monkeypatch.chdir(tmp_path)
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_dataset_is_downloaded_once(server):
    events = []
    dataset = load_dataset(DataSource("massachusetts"), progress=lambda *event: events.append(event))
    assert dataset.fingerprint == load_dataset(DataSource(str(server.root))).fingerprint
    assert ("Downloading", 10, 10) in events
    server.requests.clear()
    load_dataset(DataSource("massachusetts"))
    assert server.requests == []


def interrupt_download(server, name=SCENE, size_limit=1000):
    server.size_limits = {name: size_limit}
    with pytest.raises(InputError, match=r"Cannot download.*resumes"):
        download.download_massachusetts()
    server.size_limits = {}


def assert_download_completes(server):
    assert (download.download_massachusetts() / SCENE).read_bytes() == (server.root / SCENE).read_bytes()


@pytest.mark.parametrize(
    ("disabled_feature", "expected_offsets"),
    [
        (None, [0, 1000, 2000]),
        ("sends_length", [0, 1000, 2000]),
        ("supports_ranges", [0, 0, 0]),
        ("sends_etag", [0, 0, 0]),
    ],
)
def test_truncated_response_is_resumed_or_restarted(server, disabled_feature, expected_offsets):
    if disabled_feature:
        setattr(server, disabled_feature, False)
    interrupt_download(server)
    assert_download_completes(server)
    assert [offset for name, offset in server.requests if name == SCENE] == expected_offsets
    assert server.requests.count(("train/sat/0_15.tiff", 0)) == 1


@pytest.mark.parametrize("size_limit", [6, 30, -1])
def test_truncation_without_content_length_is_detected_in_header_tags_and_pixels(server, size_limit):
    server.sends_length = server.supports_ranges = False
    interrupt_download(server, size_limit=size_limit)
    assert_download_completes(server)


def test_truncated_index_is_not_stored(server):
    server.sends_length = False
    interrupt_download(server, "train/sat/index.html", 60)
    assert len(list(download.download_massachusetts().glob("train/sat/*.tiff"))) == 3


@pytest.mark.parametrize("ignores_if_range", [False, True])
def test_file_changed_on_server_is_not_appended_to_partial_file(server, ignores_if_range):
    server.ignores_if_range = ignores_if_range
    interrupt_download(server)
    Image.fromarray(np.full((40, 48, 3), 7, np.uint8)).save(server.root / SCENE)
    assert_download_completes(server)


def test_html_response_is_not_stored_as_scene(tmp_path, server):
    (server.root / SCENE).write_text("<html>Please sign in</html>")
    with pytest.raises(InputError, match="not a TIFF scene"):
        download.download_massachusetts()
    assert not (tmp_path / "cache/massachusetts" / SCENE).exists()
