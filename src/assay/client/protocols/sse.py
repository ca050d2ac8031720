"""Splits a recorded server-sent event stream into its data payloads."""

from collections.abc import Iterator

_EMPTY_LINES = (b"\n", b"\r\n", b"\r")


def events(raw: bytes) -> Iterator[tuple[int, bytes]]:
    """Each event's data, with the byte offset at which that data ends.

    Comments and other fields are skipped. An event that the stream cut short is still yielded, so that the
    caller sees the broken JSON.
    """
    position = 3 if raw.startswith(b"\xef\xbb\xbf") else 0
    parts: list[bytes] = []
    end = 0
    for line in raw[position:].splitlines(keepends=True):
        if line.startswith(b"data:"):
            content = line.rstrip()
            end = position + len(content)
            parts.append(content[5:].lstrip())
        elif parts and line in _EMPTY_LINES:  # A line of spaces ends no event, for any real client.
            if data := b"\n".join(parts).strip():
                yield end, data
            parts = []
        position += len(line)
    if data := b"\n".join(parts).strip():
        yield end, data
