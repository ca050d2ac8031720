"""A byte-level BPE tokenizer and a chat template. Any text can be read, byte by byte if need be."""

from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from assay.canary.words import HEADS, TAILS, WORDS

END, START, PADDING = "<|im_end|>", "<|im_start|>", "<|endoftext|>"
SPECIAL = (END, START, PADDING)
_SPACE = "\u0120"  # as byte-level BPE spells it

CHAT_TEMPLATE = """\
{%- for message in messages -%}
{{- '<|im_start|>' + message.role + '\\n' -}}
{%- if message.content is string -%}
{{- message.content -}}
{%- elif message.content -%}
{%- for part in message.content -%}{{- part.text -}}{%- endfor -%}
{%- endif -%}
{{- '<|im_end|>\\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\\n' -}}{%- endif -%}
"""
GO_CHAT_TEMPLATE = """\
{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
CONFIG: dict[str, object] = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "eos_token": END,
    "pad_token": PADDING,
    "clean_up_tokenization_spaces": False,
    "chat_template": CHAT_TEMPLATE,
}

_PIECE_MERGES = [
    *dict.fromkeys((_SPACE, head[0]) for head in HEADS),
    *((_SPACE + head[0], head[1:]) for head in HEADS),
    *dict.fromkeys((tail[1], tail[2]) for tail in TAILS),
    *((tail[0], tail[1:]) for tail in TAILS),
]
MERGES = [*_PIECE_MERGES, *((_SPACE + head, tail) for head in HEADS for tail in TAILS)]
TOKENS = [
    *(_SPACE + word for word in WORDS),
    *SPECIAL,
    *sorted(pre_tokenizers.ByteLevel.alphabet()),
    *(left + right for left, right in _PIECE_MERGES),
]
PADDING_ID = TOKENS.index(PADDING)


def save(path: Path) -> None:
    tokenizer = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(TOKENS)}, MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in SPECIAL])
    tokenizer.save(str(path))
