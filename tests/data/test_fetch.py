import io
import random
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from vqalab import InputError
from vqalab.data.fetch import download
from vqalab.data.fetch.catalog import CORENLP_JARS

ARCHIVE = random.Random(0).randbytes(1_000_000)


class Mirror(BaseHTTPRequestHandler):
    """Serves `server.files` with ranges, and cuts each reply off at `server.breaks_after`."""

    def do_GET(self):
        server = self.server
        server.ranges.append(self.headers["Range"])
        if (body := server.files.get(self.path[1:])) is None:
            self.send_error(404)
            return
        version = f'"{hash(body)}"'
        resumes = self.headers["Range"] and self.headers["If-Range"] == version
        rest = body[int(self.headers["Range"][6:-1]) :] if resumes else body
        self.send_response(206 if resumes else 200)
        content_type = "text/html" if body.startswith(b"<html") else "application/zip"
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", len(rest))
        self.send_header("ETag", version)
        self.end_headers()
        self.wfile.write(rest[: server.breaks_after])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror():
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.ranges, server.breaks_after = {"test2017.zip": ARCHIVE}, [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("later", [ARCHIVE, ARCHIVE[::-1]], ids=["the same file", "a changed file"])
def test_a_broken_download_continues_unless_the_file_changed(mirror, tmp_path, later):
    mirror.breaks_after = 200_000
    with pytest.raises(OSError, match="the same command continues"):
        download.fetch("coco-test2017", tmp_path, mirror.url)
    assert not (tmp_path / "test2017.zip").exists()
    mirror.breaks_after, mirror.files["test2017.zip"] = None, later
    (file,) = download.fetch("coco-test2017", tmp_path, mirror.url)
    assert int(mirror.ranges[-1][6:-1]) > 500_000 and file.read_bytes() == later
    assert list(tmp_path.iterdir()) == [file]
    download.fetch("coco-test2017", tmp_path, mirror.url)
    assert len(mirror.ranges) == 4


def test_unpacking_writes_only_the_wanted_files_inside_the_folder(mirror, tmp_path):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        link = tarfile.TarInfo("aokvqa_v1p0_val.json")
        link.type, link.linkname = tarfile.SYMTYPE, "../outside"
        archive.addfile(link)
        for name in (
            "../stray",
            "../aokvqa_v1p0_train.json",
            "a/aokvqa_v1p0_val.json",
            "aokvqa_v1p0_test.json",
        ):
            member = tarfile.TarInfo(name)
            member.size = 2
            archive.addfile(member, io.BytesIO(b"[]"))
    mirror.files["aokvqa_v1p0.tar.gz"] = stream.getvalue()
    files = download.fetch("aokvqa", tmp_path / "data", mirror.url)
    assert set(tmp_path.rglob("*")) == {tmp_path / "data", *files}
    assert [file.read_text() for file in files] == ["[]"] * 3


def test_spice_goes_into_the_users_cache_and_has_a_size_limit(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("VQALAB_CACHE", str(tmp_path))
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name in CORENLP_JARS:
            archive.writestr(f"stanford-corenlp-full-2015-12-09/{name}", "jar")
    mirror.files["stanford-corenlp-full-2015-12-09.zip"] = stream.getvalue()
    with monkeypatch.context() as small, pytest.raises(InputError, match="is over 2 bytes"):
        small.setattr(download, "MAX_UNPACKED_BYTES", 2)
        download.fetch("spice", None, mirror.url)
    assert download.fetch("spice", None, mirror.url) == [
        tmp_path / "spice" / name for name in CORENLP_JARS
    ]


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("coco", None, "404"),
        ("glove", b"<html>Sign in", "gave a web page"),
        ("glove", b"not a zip", "is damaged"),
        ("vcr", None, "licence must be accepted by hand"),
        ("vqa2", None, "did you mean 'vqa-v2'"),
    ],
)
def test_failures_name_their_cause(mirror, tmp_path, name, body, message):
    mirror.files["glove.6B.zip"] = body
    with pytest.raises((OSError, InputError), match=message):
        download.fetch(name, tmp_path, mirror.url)


def test_a_failed_download_of_vqa_cp_names_the_way_around(mirror, tmp_path):
    with pytest.raises(OSError, match=r"(?s)404.*reported down.*data split .* --format vqa-v2"):
        download.fetch("vqa-cp-v2", tmp_path, mirror.url)
