"""What is XGrammar's own. The tests in tests/engine/test_grammar.py run on it too."""

import json

import jsonschema
import numpy as np
import pytest

from assay.engine.grammar import load_backend
from assay.engine.grammar.base import JsonGrammar, RegexGrammar
from assay.errors import InputError
from tests.engine.toys import BYTES, EOS

pytestmark = pytest.mark.slow
CLOSERS = BYTES.encode('"]},' + EOS)


@pytest.fixture(scope="module")
def backend():
    pytest.importorskip("xgrammar")
    return load_backend("xgrammar", BYTES)


def random_text(matcher, chance):
    weights = np.ones(BYTES.size)
    weights[CLOSERS] = 30
    # After these first bytes XGrammar also allows ill-formed UTF-8, as docs/reference/engine.md says.
    weights[
        [BYTES.pieces.index(bytes([byte])) for byte in (0xC0, 0xC1, 0xE0, 0xED, 0xF0, *range(0xF4, 256))]
    ] = 0
    tokens = []
    while not matcher.terminated:
        allowed = matcher.mask() * weights
        tokens.append(int(chance.choice(BYTES.size, p=allowed / allowed.sum())))
        assert matcher.accept(tokens[-1:])
    return b"".join(BYTES.pieces[token] for token in tokens[:-1]).decode()


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "required": ["a"]},
        {"required": ["a"], "additionalProperties": {"type": "boolean"}},
        {"type": "string", "minLength": 2, "maxLength": 5},
        {"type": "string", "pattern": "^.+x$"},
        {"type": "string", "enum": ["a", 1]},
        {"minimum": 3},
        {"type": "number", "minimum": 0.5, "exclusiveMaximum": 2},
        {"type": ["string", "null"], "maxLength": 1},
        {"type": "array", "prefixItems": [{"const": 1}], "items": {"type": "null"}, "minItems": 2},
        {"$defs": {"n": {"maximum": -4}}, "anyOf": [{"$ref": "#/$defs/n"}, {"type": "null"}]},
        {"properties": {"not": {"type": "null"}}, "required": ["not"], "additionalProperties": False},
    ],
    ids=json.dumps,
)
def test_whatever_the_masks_allow_satisfies_the_schema(backend, capfd, schema):
    matcher, chance = backend.compile(JsonGrammar(schema)), np.random.default_rng(0)
    for _ in range(25):
        jsonschema.validate(json.loads(random_text(matcher.fork(), chance)), schema)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ({"type": "array", "items": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "number", "multipleOf": 0.5}, "multipleOf"),
        ({"type": "integer", "anyOf": [{"minimum": 3}]}, "beside"),
        ({"type": "string", "pattern": "a", "maxLength": 3}, "maxLength"),
        ({"type": "string", "format": "colour"}, "colour"),
        ({"$ref": "other.json"}, "other.json"),
        ({"$ref": "#/$defs/absent"}, "absent"),
    ],
)
def test_what_would_be_passed_over_is_refused(backend, schema, named):
    with pytest.raises(InputError, match=named):
        backend.compile(JsonGrammar(schema))


def test_patterns(backend, capfd):
    matcher = backend.compile(RegexGrammar(r"a\&b|\\#"))
    assert matcher.fork().accept(BYTES.encode("a&b" + EOS)) and matcher.accept(BYTES.encode("\\#" + EOS))
    assert capfd.readouterr().err == ""
    with pytest.raises(InputError, match="Lookahead"):
        backend.compile(RegexGrammar("(?=a)b"))
