"""`make models`, against a server of the test's own."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from systolica import SystolicaError
from tests.public_models.__main__ import provide
from tests.public_models.download import Source, read_sources
from tests.public_models.examples import INPUTS, PHOTOS, expected_outputs
from tests.support import needs
from tests.support.needs import model, need_tflite_micro

A, B = (
    Source(name, ["c0ffee"], "some/where", name, hashlib.sha256(content).hexdigest())
    for name, content in {"a.bin": b"first", "more/b.bin": b"second"}.items()
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.server.url + self.path
        if url not in self.server.files:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(self.server.files[url]) + self.server.lost_bytes)
        self.end_headers()
        self.wfile.write(self.server.files[url])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.files = f"http://127.0.0.1:{server.server_port}", {}
        server.lost_bytes = 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def serve(server, source, content, revision=0):
    server.files[source.urls(server.url)[revision]] = content


def files(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_first_right_copy_is_kept_until_it_is_damaged(server, tmp_path):
    serve(server, A, b"first")
    serve(server, B, b"an older one")
    serve(server, B, b"second", revision=1)
    assert f"{server.url}/some/where/HEAD/more/b.bin" in server.files
    provide([A, B], tmp_path, server.url)
    (tmp_path / "more/b.bin").write_bytes(b"sec")
    del server.files[f"{server.url}/some/where/c0ffee/a.bin"]
    provide([A, B], tmp_path, server.url)
    assert files(tmp_path) == {"a.bin": b"first", "b.bin": b"second"}


def test_a_wrong_file_is_not_kept_and_the_others_are(server, tmp_path):
    serve(server, A, b"not it")
    serve(server, B, b"second")
    with pytest.raises(SystolicaError, match=r"(?s)a\.bin.*digest is not.*404"):
        provide([A, B], tmp_path, server.url)
    assert files(tmp_path) == {"b.bin": b"second"}


def test_a_broken_connection_gets_a_message(server, tmp_path):
    serve(server, A, b"fir")
    server.lost_bytes = 2
    with pytest.raises(SystolicaError, match="check the network"):
        provide([A], tmp_path, server.url)
    assert not files(tmp_path)


def test_every_model_has_a_digest_and_every_example_a_source():
    sources = read_sources()
    assert {source.name for source in sources if not source.sha256} == set(PHOTOS)
    assert {source.name for source in sources if "/" not in source.name} == set(INPUTS)


def test_models_get_their_inputs_and_expected_outputs(server, tmp_path):
    need_tflite_micro()
    Image.radial_gradient("L").save(photo := BytesIO(), "bmp")
    wanted = (*PHOTOS, "resnet8.tflite", "mnist_lstm.tflite", "mnist_int8.onnx")
    sources = [source for source in read_sources() if source.name in wanted]
    for source in sources:
        content = photo.getvalue() if source.name in PHOTOS else model(source.name).read_bytes()
        serve(server, source, content)
    provide(sources, tmp_path, server.url)
    assert np.load(tmp_path / "resnet8.expected.npy").shape == (6, 10)
    for name in ("mnist_lstm", "mnist_int8"):
        classes = np.load(tmp_path / f"{name}.expected.npy").argmax(-1)
        assert np.sum(classes == np.arange(10)) >= 7
    made = files(tmp_path)
    (tmp_path / "mnist_lstm.input.npy").write_bytes(b"")
    provide(sources, tmp_path, server.url)
    assert files(tmp_path) == made


def test_each_example_starts_from_a_reset_state():
    need_tflite_micro()
    x, expected = (np.load(model(f"dtln.{part}.npy"))[1:3] for part in ("input", "expected"))
    np.testing.assert_array_equal(expected_outputs(model("dtln.tflite"), x), expected, strict=True)


def test_ci_does_not_skip_for_want_of_a_model(tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setattr(needs, "MODELS", tmp_path / "none")
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as outcome:
        model("kws.tflite")
    assert outcome.type is pytest.fail.Exception and "make models" in str(outcome.value)
