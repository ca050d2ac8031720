"""Finds the credentials for a server, and keeps them out of everything that is stored or printed."""

import ipaddress
import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from assay.client.masking import DISTINCTIVE_LENGTH, SHORTEST_KEY, environment_keys, url_passwords
from assay.client.masking import HIDDEN as HIDDEN
from assay.client.masking import public_url as public_url
from assay.errors import InputError
from assay.settings import Settings

OWN_VARIABLE = "ASSAY_API_KEY"
# Many people have this one set for other programs, so it is never sent where they did not ask.
SHARED_VARIABLE = "OPENAI_API_KEY"
_SECRET_NAME = re.compile(
    r"(api|admin|access|secret)[-_]?key|(hf|auth|access)[-_]token|password|secret|connect[-_]code", re.I
)
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*[:=]\s*([^\0-\x08\n-\x1f\x7f]*)", re.ASCII)
_CREDENTIAL_HEADER = re.compile(r"[\w-]*(authorization|key|token|secret|cookie)[\w-]*\s*[:=]", re.I)
_ERROR_EVENT = re.compile(rb'"error": ?[{"]')
# Replies rightly hold these headers' values, and a masked model id could not be requested.
_PLAIN_HEADER = re.compile(r"accept|content-type|user-agent|(.*-)?model(-id|-name)?")


def is_loopback(url: str) -> bool:
    """By the address as written: no name is looked up."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def with_own_key(settings: Settings, arm: str, asked: Settings) -> Settings:
    """`settings` with the key that `asked` gives this arm, if any, in place of the other credentials."""
    variable = asked.own_key_variables.get(arm)
    if variable is None:
        return settings
    if not os.environ.get(variable, "").strip():
        raise InputError(
            f"The variable that --{arm}-api-key-env names is not set. Give its name, not the key itself."
        )
    headers = tuple(header for header in settings.header if not _CREDENTIAL_HEADER.match(header.strip()))
    return msgspec.structs.replace(settings, api_key_env=variable, header=headers)


def keys_of(settings: Settings, urls: Iterable[str] = ()) -> list[str]:
    """Every key that these settings, these URLs or the environment hold, whether or not it is sent."""
    variables = [settings.api_key_env or "", *settings.own_key_variables.values()]
    headers = (_HEADER.fullmatch(header.strip()) for header in settings.header)
    passwords = url_passwords([*urls, settings.proxy or "", settings.reference or "", settings.sibling or ""])
    return [
        *(os.environ.get(variable, "").strip() for variable in variables),
        *environment_keys(os.environ),
        *_header_secrets({match[1].lower(): match[2] for match in headers if match}),
        *passwords,
        *map(unquote, passwords),
    ]


def _header_secrets(headers: dict[str, str]) -> list[str]:
    return [v.split()[-1] for name, v in headers.items() if v.strip() and not _PLAIN_HEADER.fullmatch(name)]


def request_headers(settings: Settings, *, trusted: bool = True) -> dict[str, str]:
    """An address is `trusted` if the user typed it, or it is loopback."""
    defaults = (OWN_VARIABLE, SHARED_VARIABLE) if trusted else (OWN_VARIABLE,)
    names = (settings.api_key_env,) if settings.api_key_env else defaults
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

    def __init__(self, headers: dict[str, str], url: str, others: Iterable[str] = ()) -> None:
        values = (*others, *_header_secrets(headers), urlsplit(url).password)
        self._secrets = [os.fsencode(value) for value in dict.fromkeys(values) if value]

    def mask(self, raw: bytes, *, is_error: bool) -> bytes:
        for secret in self._secrets:
            if len(secret) < SHORTEST_KEY or secret not in raw:
                continue
            start = 0
            if not is_error and len(secret) < DISTINCTIVE_LENGTH:
                start = event.end() if (event := _ERROR_EVENT.search(raw)) else len(raw)
            raw = raw[:start] + raw[start:].replace(secret, b"*" * len(secret))
        return raw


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
