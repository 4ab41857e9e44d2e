import hashlib
import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
import soundfile

from sre.corpora import librispeech
from sre.errors import InputError
from sre.io import download
from tests.corpora.helpers import prepare


def test_prepare_recording_and_trial_counts(shared_data):
    corpus = prepare("librispeech", root=shared_data / "librispeech-mini")
    assert corpus.recordings[["ubm", "subspace", "cohort"]].sum().tolist() == [373, 373, 188]
    counts = corpus.trials.groupby("set")["target"].agg(["sum", "size"])
    assert counts.T.to_dict("list") == {"test-clean": [263, 7383], "test-other": [374, 7836]}
    assert corpus.development == "test-clean"


def test_group_utterances_rereads_only_changed_header(tmp_path, monkeypatch):
    opened = []
    path = str(tmp_path / "1-1-1.wav")
    monkeypatch.setattr(
        librispeech, "SoundFile", lambda name: opened.append(name) or soundfile.SoundFile(name)
    )
    for seconds, segments in {20: [(path,)], 5: []}.items():
        soundfile.write(path, np.zeros(100 * seconds), 100)
        assert [list(librispeech._group_utterances([path])) for _ in range(2)] == [segments] * 2
    assert len(opened) == 2


def test_prepare_invalid_root_reports_missing_parts(tmp_path):
    with pytest.raises(InputError, match=r"0 of 5 parts.*dev-clean.*corpus\.root"):
        prepare("librispeech", root=tmp_path)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        if (data := server.files.get(self.path)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: server.max_bytes])

    def log_message(self, *_):
        """Suppress the request log."""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {}
        server.requests = []
        server.max_bytes = None
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def register_archive(server, name, members):
    """Serve an archive of name -> bytes, or -> a link's target. Returns its checksum."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for path, data in members.items():
            member = tarfile.TarInfo(path)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    server.files[f"/{name}.tar.gz"] = archive.getvalue()
    return hashlib.sha256(archive.getvalue()).hexdigest()


@pytest.fixture
def install(server, tmp_path, rng):
    checksum = register_archive(server, "a", {"top/a/file": rng.bytes(5000)})

    def install(checksum=checksum):
        download.download_archive(f"{server.url}/a.tar.gz", checksum, tmp_path / "to", "top/a")
        return (tmp_path / "to/top/a/file").stat().st_size

    return install


def test_prepare_without_root_downloads_once(server, tmp_path, monkeypatch):
    flac = io.BytesIO()
    soundfile.write(flac, np.zeros(16 * 8000), 8000, format="FLAC")
    for speaker, name in enumerate(librispeech.CHECKSUMS):
        members = {
            f"LibriSpeech/{name}/{speaker}/{chapter}/{speaker}-{chapter}-0000.flac": flac.getvalue()
            for chapter in (1, 2)
        }
        members["LibriSpeech/SPEAKERS.TXT"] = b";ID |SEX\n0 | F | |a|\n1 | M\n2 | F\n3 | M\n"
        monkeypatch.setitem(librispeech.CHECKSUMS, name, register_archive(server, name, members))
    settings = {"root": None, "download_to": tmp_path, "mirror": server.url}
    assert prepare("librispeech", **settings).recordings["ubm"].sum() == 4
    recordings = prepare("librispeech", **settings, overlap="keep").recordings
    assert recordings[["ubm", "subspace", "cohort"]].sum().tolist() == [8, 8, 4]
    assert len(server.requests) == 4


def test_download_archive_recovers_from_truncated_transfer(server, install):
    server.max_bytes = 2000
    with pytest.raises(InputError, match="same command again"):
        install()
    server.max_bytes = None
    assert install() == 5000


def test_download_archive_reuses_complete_archive(server, install, tmp_path):
    (tmp_path / "to").mkdir()
    (tmp_path / "to/a.tar.gz").write_bytes(server.files["/a.tar.gz"])
    assert (install(), server.requests) == (5000, [])


def test_download_archive_concurrent_calls_download_once(server, install):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: install(), range(2))) == [5000, 5000]
    assert len(server.requests) == 1


def test_download_archive_checksum_mismatch_leaves_no_files(install, tmp_path):
    with pytest.raises(InputError, match="SHA256"):
        install("0" * 64)
    assert not list((tmp_path / "to").glob("[!.]*"))


@pytest.mark.parametrize("member", [{"../../out": b"x"}, {"top/a/link": "../../.."}])
def test_download_archive_rejects_path_traversal(member, server, install, tmp_path):
    with pytest.raises(InputError, match="outside the destination"):
        install(register_archive(server, "a", {"top/a/file": b"x"} | member))
    assert not (tmp_path / "out").exists() and not (tmp_path / "to/top").exists()
