"""Splits a recorded server-sent event stream into its data payloads."""

from collections.abc import Iterator
from itertools import accumulate, islice

_EMPTY_LINES = (b"\n", b"\r\n", b"\r")
_OPENING, _CLOSING = b"data: ", b"\n\n"
_FRAME_BYTES = len(_OPENING + _CLOSING)


def events(raw: bytes) -> Iterator[tuple[int, bytes]]:
    """As `named_events`, without the names."""
    if (payloads := _plain_payloads(raw)) is None:
        return ((end, data) for end, _, data in named_events(raw))
    ends = accumulate([len(data) + _FRAME_BYTES for data in payloads], initial=-len(_CLOSING))
    return zip(islice(ends, 1, None), payloads, strict=True)


def _plain_payloads(raw: bytes) -> list[bytes] | None:
    """None unless every event is one bare line of data, as most servers write it. That needs no scan."""
    if not (raw.startswith(_OPENING) and raw.endswith(_CLOSING)):
        return None
    payloads = raw[len(_OPENING) : -len(_CLOSING)].split(_CLOSING + _OPENING)
    trimmed = b"".join(map(bytes.strip, payloads))
    is_bare = all(payloads) and len(trimmed) + _FRAME_BYTES * len(payloads) == len(raw)
    return payloads if is_bare and b"\n" not in trimmed and b"\r" not in trimmed else None


def is_closed(raw: bytes, end: int) -> bool:
    """Whether an empty line follows the event whose data ends at this offset. Clients wait for one."""
    return any(line in _EMPTY_LINES for line in raw[end:].splitlines(keepends=True)[1:])


def named_events(raw: bytes) -> Iterator[tuple[int, str | None, bytes]]:
    """For each event: the byte offset at which its data ends, its `event:` name, and that data.

    Comments and other fields are skipped. An event that the stream cut short is still yielded, so that the
    caller sees the broken JSON.
    """
    position = 3 if raw.startswith(b"\xef\xbb\xbf") else 0
    parts: list[bytes] = []
    end, name = 0, None
    for line in raw[position:].splitlines(keepends=True):
        if line.startswith(b"data:"):
            content = line.rstrip()
            end = position + len(content)
            parts.append(content[5:].lstrip())
        elif line in _EMPTY_LINES:  # A line of spaces ends no event, for any real client.
            if data := b"\n".join(parts).strip():
                yield end, name, data
            parts, name = [], None
        elif line.startswith(b"event:"):
            name = line[6:].strip().decode(errors="replace")
        position += len(line)
    if data := b"\n".join(parts).strip():
        yield end, name, data
