"""Writes a tiny Llama with random weights, which babbles the pieces that GSM8K's filters look for.

    python benchmarks/tasks_random_model.py babbler.gguf
    llama-server -m babbler.gguf -np 1 --no-cache-prompt --cache-ram 0 -fa off

It makes llama.cpp a cheap deterministic server for `tasks_lm_eval.py --url`. Each prompt gets another reply,
and most replies hold numbers, so the filters have something to disagree on.
"""

import sys

import gguf
import numpy as np

from assay.canary import tokenizer

WIDTH, WINDOW = 32, 8192
# The last is one of the task's stops. Llama.cpp prints these as they are written.
WORDS = ("#### ", "\n#### ", " so ", " is ", "Question:")
TOKENS = [*tokenizer.TOKENS, *WORDS]
SPOKEN = [TOKENS.index(piece) for piece in (*WORDS, *"0123456789,.$-%/")]


def tensors(rng):
    def matrix(rows=WIDTH, gain=1.0):
        return (gain * rng.standard_normal((rows, WIDTH)) / WIDTH**0.5).astype(np.float32)

    output = np.zeros((len(TOKENS), WIDTH), np.float32)
    output[SPOKEN] = matrix(len(SPOKEN))
    yield from (("token_embd", matrix(len(TOKENS))), ("output", output))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        yield name, np.ones(WIDTH, np.float32)
    for name in ("attn_q", "attn_k"):  # Sharp attention makes the reply depend on the whole prompt.
        yield f"blk.0.{name}", matrix(gain=3.0)
    for name in ("attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        yield f"blk.0.{name}", matrix()


def main(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(WINDOW)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-6)
    kinds = dict.fromkeys(tokenizer.SPECIAL, gguf.TokenType.CONTROL)
    kinds |= dict.fromkeys(WORDS, gguf.TokenType.USER_DEFINED)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(TOKENS)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in TOKENS])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer.MERGES])
    writer.add_bos_token_id(tokenizer.PADDING_ID)
    writer.add_eos_token_id(TOKENS.index(tokenizer.END))
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.CHAT_TEMPLATE)
    for name, values in tensors(np.random.default_rng(0)):
        writer.add_tensor(f"{name}.weight", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
