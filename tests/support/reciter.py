"""A GGUF that writes the same pieces whatever it is asked, so that a real server's parsers meet them."""

from itertools import pairwise

import gguf
import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

END = "<|im_end|>"
WIDTH = 64
SURE = 4  # times the length of a normalised embedding, which is 8


def write_reciter(path, pieces, template):
    """Each piece is one token, and follows the one before. Any other token is followed by the first."""
    tokens = [*sorted(ByteLevel.alphabet()), "ĊĊ", END, *pieces]
    embeddings, head = np.zeros((2, len(tokens), WIDTH), np.float32)
    embeddings[:, 0], head[tokens.index(pieces[0]), 0] = 1, SURE
    for channel, (piece, following) in enumerate(pairwise([*pieces, END]), 1):
        embeddings[tokens.index(piece)] = np.eye(WIDTH)[channel]
        head[tokens.index(following), channel] = SURE

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    kinds = {END: gguf.TokenType.CONTROL} | dict.fromkeys(pieces, gguf.TokenType.USER_DEFINED)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges(["Ċ Ċ"])
    writer.add_bos_token_id(tokens.index(END))
    writer.add_eos_token_id(tokens.index(END))
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)
    writer.add_tensor("token_embd.weight", embeddings)
    writer.add_tensor("output.weight", head)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
