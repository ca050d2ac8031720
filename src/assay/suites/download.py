"""Fetches pinned, checksummed data files from their official homes into a cache."""

import http.client
import os
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from assay.errors import AssayError, InputError, require
from assay.userfiles import file_sha256

HUB = "https://huggingface.co"
_TIMEOUT_S = 30
_CHUNK_BYTES = 2**20
_MAY_DOWNLOAD = ContextVar("may_download", default=True)


class DownloadError(AssayError):
    """A data file cannot be fetched, or is not the file that was pinned."""


@dataclass(frozen=True, slots=True)
class Source:
    """One published file. The checksum decides what is accepted, so any mirror will do."""

    url: str
    sha256: str
    max_bytes: int = 64 * 2**20

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]


def hub_url(repo: str, revision: str, file: str) -> str:
    return f"{HUB}/datasets/{repo}/resolve/{revision}/{file}"


def cache_folder() -> Path:
    if chosen := os.environ.get("ASSAY_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "assay"


@contextmanager
def downloads_off() -> Iterator[None]:
    """Within this, `fetch` gives only what is already cached, and never uses the network."""
    token = _MAY_DOWNLOAD.set(False)
    try:
        yield
    finally:
        _MAY_DOWNLOAD.reset(token)


def fetch(source: Source, flag: str = "--data", *, whole_folder: bool = False) -> Path:
    """The cached copy of `source`, downloaded if it is absent or damaged.

    ASSAY_DATA_URL replaces the scheme and host of every source, and HF_ENDPOINT those of the hub's.
    `flag` is the option that reads a local copy instead, of the file or the `whole_folder`; errors name it.
    """
    target = cache_folder() / "data" / source.sha256[:16] / source.name
    if target.is_file() and file_sha256(target) == source.sha256:
        return target
    url = _address(source.url)
    if not _MAY_DOWNLOAD.get():
        raise DownloadError(f"{source.name} is not cached yet, and would be downloaded from {url}.")
    if not urlsplit(url).scheme:
        raise DownloadError(
            f"The mirror in ASSAY_DATA_URL or HF_ENDPOINT gives {url}. Start it with https://."
        )
    import pooch

    pooch.get_logger().setLevel("WARNING")
    given = f"its folder with {flag} DIR" if whole_folder else f"it with {flag} FILE"
    advice = f"Get {source.name} another way and pass {given}."
    transfer = partial(_transfer, source.max_bytes)
    try:
        pooch.retrieve(url, f"sha256:{source.sha256}", source.name, target.parent, downloader=transfer)
    except (OSError, http.client.HTTPException) as error:
        raise DownloadError(f"Cannot download {url} into {target.parent}: {error}. {advice}") from error
    except ValueError as error:
        raise DownloadError(f"{url} is not the pinned file: {str(error).rstrip('.')}. {advice}") from error
    return target


def _address(url: str) -> str:
    mirror = os.environ.get("ASSAY_DATA_URL") or (url.startswith(HUB) and os.environ.get("HF_ENDPOINT"))
    return mirror.rstrip("/") + urlsplit(url).path if mirror else url


def _transfer(max_bytes: int, url: str, path: str, _registry: object) -> None:
    """Pooch's own downloader has no size limit, and knows neither file: mirrors nor the system's CAs."""
    with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as reply, Path(path).open("wb") as file:
        while chunk := reply.read(_CHUNK_BYTES):
            file.write(chunk)
            if file.tell() > max_bytes:
                raise OSError(f"it is over {max_bytes / 2**20:g} MiB, larger than the pinned file")


def is_parquet(path: str | Path) -> bool:
    """Whether the file's content is Parquet. False if it cannot be read: the text reader will say why."""
    try:
        file_path = Path(path).expanduser()
        if not file_path.is_file():  # Looking into a pipe would eat its first bytes.
            return False
        with file_path.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError:
        return False


def read_parquet(path: str | Path, what: str) -> list[dict[str, Any]]:
    """The rows of a Parquet file. `what` names the file in errors."""
    parquet = require("pyarrow.parquet", "data", f"Reading the {what} {path}")
    try:
        rows: list[dict[str, Any]] = parquet.ParquetFile(Path(path).expanduser()).read().to_pylist()
    except (OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"Cannot read the {what} {path} as Parquet: {error}. Fetch it again.") from error
    return rows
