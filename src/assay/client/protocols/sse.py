"""Splits a recorded server-sent event stream into its data payloads."""

from collections.abc import Iterator

_EMPTY_LINES = (b"\n", b"\r\n", b"\r")


def events(raw: bytes) -> Iterator[tuple[int, bytes]]:
    """As `named_events`, without the names."""
    return ((end, data) for end, _, data in named_events(raw))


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
