"""Every way to damage a reply in one place: an event dropped, repeated or moved, a field lost or changed."""

import copy
import json

# What a response repeats of its request, and what nobody computes with.
_ECHOES = {"tools", "tool_choice", "instructions", "metadata", "temperature", "top_p", "created_at", "model"}
_DROP = object()


def mutations(raw):
    """Pairs of a name and the damaged bytes."""
    if raw.startswith("{"):
        yield from ((how, json.dumps(changed)) for how, changed in _field_changes(json.loads(raw)))
        return
    events = [_event(text) for text in raw.split("\n\n") if "data: {" in text]
    for how, changed in _stream_changes(events):
        yield how, "".join(f"{name}data: {json.dumps(data)}\n\n" for name, data in changed)
    yield "no blank line at the end", raw.rstrip()
    yield "a line of spaces between events", raw.replace("\n\n", "\n \n")
    yield "carriage returns", raw.replace("\n", "\r\n")
    yield "[DONE] at the end", raw + "data: [DONE]\n\n"


def _event(text):
    name, _, data = text.partition("data: ")
    return name, json.loads(data)


def _stream_changes(events):
    kinds = [(data["type"], data.get("index", data.get("output_index"))) for _, data in events]
    for at, (name, data) in enumerate(events):
        if kinds[at - 1 : at + 2] == [kinds[at]] * 3:  # One delta within a run is like the next.
            continue
        before, after, label = events[:at], events[at + 1 :], f"{data['type']} ({at})"
        yield f"{label} dropped", before + after
        yield f"{label} repeated", [*before, (name, data), (name, data), *after]
        yield f"{label} one later", [*before, *after[:1], (name, data), *after[1:]]
        yield f"{label} first", [(name, data), *before, *after]
        yield f"{label} last", [*before, *after, (name, data)]
        yield f"{label} ends the stream", [*before, (name, data)]
        yield f"{label} unnamed", [*before, ("", data), *after]
        yield f"{label} named ping", [*before, ("event: ping\n", data), *after]
        yield f"[DONE] before {label}", [*before, ("data: [DONE]\n\n" + name, data), *after]
        for how, changed in _field_changes(data):
            yield f"{label}: {how}", [*before, (name, changed), *after]


def _field_changes(data):
    for path, value in _fields(data):
        changes = {"missing": _DROP} | ({} if value is None else {"null": None})
        if isinstance(value, str):
            changes |= {"changed": value + "x", "a number": 7}
        elif type(value) is int:
            changes |= {"changed": value + 1, "a string": str(value)}
        elif isinstance(value, list | dict):
            changes |= {"a string": "x"}
        for how, new in changes.items():
            yield f"{'.'.join(map(str, path))} {how}", _with(data, path, new)


def _fields(data, path=()):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        if key not in _ECHOES:
            yield (*path, key), value
            if isinstance(value, list | dict):
                yield from _fields(value, (*path, key))


def _with(data, path, new):
    changed = holder = copy.deepcopy(data)
    for key in path[:-1]:
        holder = holder[key]
    if new is _DROP:
        del holder[path[-1]]
    else:
        holder[path[-1]] = new
    return changed
