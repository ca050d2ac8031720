"""Finds the keys in launch commands and environments, and hides keys in text such as a server's log."""

import re
from collections.abc import Iterable, Mapping, Sequence

HIDDEN = "<not stored>"
# A shorter key could be an ordinary word, so it is hidden only where it stands alone.
DISTINCTIVE_LENGTH = 12
# Hiding anything shorter would blot out ordinary numbers and words, and protect nothing.
SHORTEST_KEY = 4

_NAME = r"(?:api[-_]?keys?|(?:hf|auth|access)[-_]token|password|secret)"
_FLAG = rf"(?:--?[\w-]{{0,40}}{_NAME}|-hft)"
_VARIABLE = r"(?-i:[A-Z0-9_]{0,60}(?:KEYS?|TOKEN|SECRET|PASSWORD))"
_KEY_FLAG = re.compile(_FLAG, re.I)
_KEY_VARIABLE = re.compile(_VARIABLE)
# A shell also holds the likes of MODEL_KEY and EOS_TOKEN, whose values a reply must keep.
_CREDENTIAL_VARIABLE = re.compile(
    r"\w*((API|ACCESS|SECRET|ADMIN|MASTER)_?KEYS?|(HF|HUB|GH|API|AUTH|ACCESS|SESSION)_TOKEN|SECRET|PASSWORD)"
)
# Within one word: --api-key=K, `env HF_TOKEN=K`, or a whole script given to `sh -c`. $NAME is no key.
_KEY_IN_WORD = re.compile(
    rf"""(?<![\w-])(?P<label>{_FLAG}(?:=|\s+)|{_VARIABLE}=)(?!"?\$)(?P<key>'[^']*'|"[^"]*"|\S+)""", re.I
)
# As servers log their settings and headers: api_key='K', 'api_key': ['K'], Bearer K.
_KEY_IN_LOG = re.compile(
    rf"""(?P<label>{_NAME}\\?['"]?\s?[=:]\s?\[?\\?['"]?|(?<![\w-]){_FLAG} |Bearer )"""
    rf"""(?!(?:none|null|true|false)\b)(?P<key>[^\s'",;\\)\]}}]{{{SHORTEST_KEY},}})""",
    re.I,
)
_URL_PASSWORD = re.compile(r"(?:://|^)[^/\s:@]*:([^/\s]*)@")


def public_url(url: str) -> str:
    """Without its user and password, also where the scheme was left out."""
    return re.sub(r"(?<=://)[^/]*@|^[^/\s:@]+:[^/\s]*@", "", url)


def url_passwords(texts: Iterable[str]) -> list[str]:
    return [password for text in texts for password in _URL_PASSWORD.findall(text)]


def environment_keys(env: Mapping[str, str], *, for_server: bool = False) -> list[str]:
    """Variables that were set `for_server`, as a plan's are, count by any name that suggests a key."""
    key_name = _KEY_VARIABLE if for_server else _CREDENTIAL_VARIABLE
    named = [value.strip() for name, value in env.items() if key_name.fullmatch(name)]
    return [*named, *url_passwords(value for value in env.values() if "://" in value)]


def _follows_key_flag(command: Sequence[str]) -> list[bool]:
    """For each word, whether it is the value of a key flag. vLLM's --api-key takes several."""
    takes_several = any("vllm" in word for word in command)
    values: list[bool] = []
    for before, word in zip(["", *command], command, strict=False):
        continues = takes_several and values[-1:] == [True] and not word.startswith("-")
        values.append(continues or bool(_KEY_FLAG.fullmatch(before)))
    return values


def command_keys(command: Sequence[str]) -> list[str]:
    values: list[str] = []
    for word, is_key in zip(command, _follows_key_flag(command), strict=True):
        values += [word] if is_key else [match["key"].strip("'\"") for match in _KEY_IN_WORD.finditer(word)]
    listed = [key for value in values for key in value.split(",")]  # llama.cpp takes a list.
    return [*values, *listed, *url_passwords(word for word in command if "://" in word)]


def public_command(command: Sequence[str]) -> tuple[str, ...]:
    def public_word(word: str) -> str:
        if HIDDEN in word:
            return word
        return public_url(_KEY_IN_WORD.sub(rf"\g<label>{HIDDEN}", word))

    words = zip(command, _follows_key_flag(command), strict=True)
    return tuple(HIDDEN if is_key else public_word(word) for word, is_key in words)


class KnownKeys:
    """Keys to hide. Each is overwritten with as many stars, so no offset or line number moves."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        usable = {key for key in keys if len(key) >= SHORTEST_KEY and key != HIDDEN}
        self.values = tuple(sorted(usable, key=len, reverse=True))  # One key may hold another.
        self.distinctive = tuple(key for key in self.values if len(key) >= DISTINCTIVE_LENGTH)
        words = [rf"(?<!\w){re.escape(key)}(?!\w)" for key in self.values if key not in self.distinctive]
        self.distinctive_pattern = "|".join(map(re.escape, self.distinctive))
        self.pattern = "|".join([*map(re.escape, self.distinctive), *words])

    def hide(self, text: str) -> str:
        """Hides these keys, and any other that the text itself labels as one."""
        if self.pattern:
            text = re.sub(self.pattern, lambda match: "*" * len(match[0]), text)
        return _KEY_IN_LOG.sub(lambda match: match["label"] + "*" * len(match["key"]), text)
