"""Fetching the files of `sources.toml`."""

import hashlib
import tomllib
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from systolica.files.outputs import Outputs
from systolica_hdl.errors import SystolicaError

GITHUB = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 30


class Unavailable(SystolicaError):
    """The server answers, but has no right copy of a file."""


@dataclass(frozen=True)
class Source:
    name: str
    commits: list[str]
    repository: str
    path: str
    sha256: str | None = None

    def urls(self, server):
        """Without a digest, only a commit says which bytes are meant."""
        revisions = [*self.commits, "HEAD"] if self.sha256 else self.commits[:1]
        return [f"{server.rstrip('/')}/{self.repository}/{each}/{self.path}" for each in revisions]

    def accepts(self, content):
        return bool(content) and self.sha256 in (None, hashlib.sha256(content).hexdigest())


def read_sources():
    table = tomllib.loads(Path(__file__).with_name("sources.toml").read_text(encoding="utf-8"))
    return [
        Source(name, table["commits"][file["repository"]], **file)
        for name, file in table["files"].items()
    ]


def download(source, folder, server):
    """Put the file in `folder`, unless a right copy is there. Returns whether it had to."""
    path = folder / source.name
    if path.exists() and source.accepts(path.read_bytes()):
        return False
    content = _first_right_copy(source, server)
    path.parent.mkdir(parents=True, exist_ok=True)
    with Outputs() as staging:
        staging.file(path).write_bytes(content)
    return True


def _first_right_copy(source, server):
    failures = []
    for url in source.urls(server):
        try:
            with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                content = response.read()
        except HTTPError as error:
            failures.append(f"{url}: {error}")
            continue
        except (OSError, HTTPException, ValueError) as error:
            raise SystolicaError(
                f"cannot download {url}: {error}; check the network or MIRROR, and run this again"
            ) from error
        if source.accepts(content):
            return content
        failures.append(f"{url}: its SHA-256 digest is not {source.sha256}")
    raise Unavailable("\n  ".join([f"found no right copy of {source.name}:", *failures]))
