"""Finds the credentials for a server, and keeps them out of everything that is stored or printed."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

import msgspec

from assay.errors import InputError
from assay.settings import Settings

HIDDEN = "<not stored>"
_SECRET_NAME = re.compile(
    r"(api|admin|access|secret)[-_]?key|(hf|auth|access)[-_]token|password|secret|connect[-_]code", re.I
)
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*[:=]\s*([^\0-\x08\n-\x1f\x7f]*)", re.ASCII)
# A shorter secret could be an ordinary word, and masking it would alter the model's text.
_DISTINCTIVE_LENGTH = 12
_ERROR_EVENT = re.compile(rb'"error": ?[{"]')
# Replies rightly hold these headers' values, and a masked model id could not be requested.
_PLAIN_HEADER = re.compile(r"accept|content-type|user-agent|(.*-)?model(-id|-name)?")


def request_headers(settings: Settings) -> dict[str, str]:
    names = (settings.api_key_env,) if settings.api_key_env else ("ASSAY_API_KEY", "OPENAI_API_KEY")
    key = next((value for name in names if (value := os.environ.get(name, "").strip())), None)
    if settings.api_key_env and not key:
        raise InputError(
            "The variable that --api-key-env names is not set. Give its name, not the key itself."
        )
    if key and not key.isprintable():
        raise InputError("The API key holds a line break or a control character. Set it again.")
    if field := next(filter(_SECRET_NAME.search, settings.extra_body), None):
        raise InputError(
            f"--extra-body is stored in the run, so it cannot hold {field!r}. Use ASSAY_API_KEY or --header."
        )
    headers = {"authorization": f"Bearer {key}"} if key else {}
    for number, header in enumerate(settings.header, 1):
        if not (match := _HEADER.fullmatch(header.strip())):
            raise InputError(f"--header number {number} is malformed. Write it as 'Name: value'.")
        headers[match[1].lower()] = match[2]
    return headers


class Masker:
    """Overwrites secrets that a server echoes, keeping every byte offset."""

    def __init__(self, headers: dict[str, str], url: str) -> None:
        values = [
            v.split()[-1] for name, v in headers.items() if v.strip() and not _PLAIN_HEADER.fullmatch(name)
        ]
        self._secrets = [value.encode() for value in (*values, urlsplit(url).password) if value]

    def mask(self, raw: bytes, *, is_error: bool) -> bytes:
        for secret in self._secrets:
            if len(secret) < 4 or secret not in raw:
                continue
            start = 0
            if not is_error and len(secret) < _DISTINCTIVE_LENGTH:
                start = event.end() if (event := _ERROR_EVENT.search(raw)) else len(raw)
            raw = raw[:start] + raw[start:].replace(secret, b"*" * len(secret))
        return raw


def public_url(url: str) -> str:
    """Without its user and password, also where the scheme was left out."""
    return re.sub(r"(?<=://)[^/]*@|^[^/\s:@]+:[^/\s]*@", "", url)


def public_settings(settings: Settings) -> Settings:
    names = (match[1] for header in settings.header if (match := _HEADER.fullmatch(header.strip())))
    return msgspec.structs.replace(
        settings,
        header=tuple(f"{name}: {HIDDEN}" for name in names),
        proxy=settings.proxy and public_url(settings.proxy),
        reference=settings.reference and public_url(settings.reference),
        sibling=settings.sibling and public_url(settings.sibling),
    )


def public_value(value: Any) -> Any:
    """A server's self-description without the fields that hold its keys."""
    if isinstance(value, dict):
        return {
            name: HIDDEN if item and _SECRET_NAME.search(name) else public_value(item)
            for name, item in value.items()
        }
    return [public_value(item) for item in value] if isinstance(value, list) else value
