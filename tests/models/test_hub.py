"""The real hub client, against a stand-in for the hub on this machine."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import constants

import jaxmem
from jaxmem import JaxmemError
from jaxmem.models import retries
from jaxmem.models.opening import as_model
from tests.support.checkpoints import load
from tests.support.paths import FLAX

NAME, COMMIT = "lab/tiny", "c0" * 20


def _stored(name, data):
    details = {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 1}
    return {"lfs": details} if name.endswith(".safetensors") else {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, name = self.server, self.path.split("?")[0].rsplit("/", 1)[1]
        headers, body = {"X-Repo-Commit": COMMIT}, b""
        kind = "listing" if self.path.startswith("/api/") else self.command
        if faults := hub.faults.get(kind):
            self._fail(faults.pop(0))
            return
        if NAME not in self.path:
            headers["X-Error-Code"] = "RepoNotFound"
        elif "/revision/" in self.path:
            headers["X-Error-Code"] = "RevisionNotFound"
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": name} | _stored(name, x) for name, x in hub.files.items()]
            body = json.dumps({"id": NAME, "sha": COMMIT, "siblings": siblings}).encode()
        elif hub.gated:
            headers["X-Error-Code"] = "GatedRepo"
        elif name not in hub.files:
            headers["X-Error-Code"] = "EntryNotFound"
        else:
            hub.served.add(name)
            body = hub.files[name]
            headers["ETag"] = hashlib.sha256(body).hexdigest()
        self.send_response(200 if body else 403 if hub.gated else 404)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def _fail(self, status):
        """None hangs up without an answer."""
        if status:
            self.send_response(status)
            if status == 429:
                self.send_header("Retry-After", "30")
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {file.name: file.read_bytes() for file in (FLAX / "gpt2").iterdir()}
        server.files["pytorch_model.bin"] = b"never needed"
        server.served, server.gated = set(), False
        server.faults, server.waits = {}, []
        monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=server.waits.append))
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi().model_info)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def disconnect(hub):
    hub.shutdown()
    hub.server_close()


@pytest.mark.parametrize("weights", ["model.safetensors", "flax_model.msgpack"])
def test_one_format_is_downloaded_and_then_serves_without_a_network(hub, weights):
    if weights != "model.safetensors":
        del hub.files["model.safetensors"]
    described = load(NAME).describe()
    assert hub.served == {"config.json", weights}
    assert described["commit"] == COMMIT
    assert described["files"] == {weights: hashlib.sha256(hub.files[weights]).hexdigest()}
    disconnect(hub)
    assert load(NAME).describe() == described and not hub.waits


def test_each_failure_says_what_to_do(hub):
    with pytest.raises(JaxmemError, match="neither a folder nor a model"):
        load("lab/other")
    with pytest.raises(JaxmemError, match="no revision step7"):
        jaxmem.load(NAME, "step7")
    hub.gated = True
    with pytest.raises(JaxmemError, match=r"gated; accept its terms.*hf auth login"):
        load(NAME)
    assert not hub.waits
    hub.gated = False
    as_model(NAME, None)  # fetches only the config
    disconnect(hub)
    for name in (NAME, "lab/other"):
        with pytest.raises(JaxmemError, match="out of reach; connect, or give a folder"):
            load(name)


def test_a_fingerprint_needs_no_download(hub):
    files = as_model(NAME, None).describe()["files"]
    assert files == load(FLAX / "gpt2").describe()["files"] and hub.served == {"config.json"}


def test_transient_errors_are_retried(hub):
    hub.faults = {"listing": [503, None, 429], "GET": [500, 502]}
    assert as_model(NAME, None).describe()["commit"] == COMMIT
    assert hub.waits == [1, 2, 30, 1, 2] and hub.served == {"config.json"}
    hub.faults = {"listing": [None, 504]}  # the cache holds too little to fall back on
    assert list(as_model(NAME, None).describe()["files"]) == ["model.safetensors"]


@pytest.mark.parametrize("request_kind", ["listing", "GET"])
@pytest.mark.parametrize(("status", "tries"), [(401, 1), (403, 1), (404, 1), (451, 1), (503, 5)])
def test_a_refusal_is_final_and_retries_end(hub, request_kind, status, tries):
    hub.faults = {request_kind: (faults := [status] * 9)}
    with pytest.raises(JaxmemError, match=NAME):
        as_model(NAME, None)
    assert 9 - len(faults) == tries


INDEX = json.dumps({"weight_map": {"wte.weight": "shard.safetensors"}}).encode()


def test_an_index_without_its_shards_is_passed_over_with_or_without_a_network(hub):
    hub.files["model.safetensors.index.json"] = INDEX
    described = load(NAME).describe()
    assert list(described["files"]) == ["model.safetensors"]
    disconnect(hub)
    assert load(NAME).describe() == described


def test_a_whole_file_never_stands_in_for_shards_that_were_not_downloaded(hub):
    hub.files |= {"model.safetensors.index.json": INDEX, "shard.safetensors": b"the right weights"}
    for file in ("config.json", "model.safetensors", "model.safetensors.index.json"):
        huggingface_hub.hf_hub_download(NAME, file)
    disconnect(hub)
    with pytest.raises(JaxmemError, match=r"no shard\.safetensors in the cache"):
        load(NAME)
