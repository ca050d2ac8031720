"""Every tensor of a canary, under the name that transformers gives it."""

import numpy as np

from assay.canary import shape as sizes
from assay.canary.shape import HEAD_SIZE, Shape
from assay.canary.weights import Array, Weights

# Gains over a variance of 1 / fan-in.
_QUERY_GAIN = 4.0  # attention picks a few tokens, so that one wrong token is not averaged away
_ATTENTION_GAIN = 3.0  # what it picks outweighs the current token
_NORMED_ATTENTION_GAIN = 2.0  # the same weight, where a norm follows attention
_ROUTER_GAIN = 4.0  # the last expert chosen counts for little, so a near tie for its place is little noise
# Of the recurrent heads, for each token. They remember from tens of tokens to thousands.
_DECAY_RATES = np.geomspace(3e-4, 3e-2, sizes.RECURRENT_VALUE_HEADS, dtype=np.float32)


def tensors_of(shape: Shape, seed: int) -> dict[str, Array]:
    return _Builder(shape, seed).build()


class _Builder:
    def __init__(self, shape: Shape, seed: int) -> None:
        self.shape, self.family, self.weights = shape, shape.family, Weights(seed, shape.width)

    def build(self) -> dict[str, Array]:
        undo_scaling = self.shape.width**-0.5 if self.family.sandwich_norms else 1.0
        self.weights.embedding("model.embed_tokens.weight", undo_scaling)
        for index in range(sizes.LAYERS):
            self._layer(index)
        self._norm("model.norm", self.shape.width)
        self.weights.head("lm_head.weight")
        return self.weights.tensors

    def _layer(self, index: int) -> None:
        layer, width = f"model.layers.{index}", self.shape.width
        self._norm(f"{layer}.input_layernorm", width)
        if self.family.recurrent and index == 0:
            self._delta_net(f"{layer}.linear_attn")
        else:
            self._attention(f"{layer}.self_attn")
        if self.family.sandwich_norms:
            self._norm(f"{layer}.post_attention_layernorm", width, _NORMED_ATTENTION_GAIN)
            self._norm(f"{layer}.pre_feedforward_layernorm", width)
            self._norm(f"{layer}.post_feedforward_layernorm", width)
        else:
            self._norm(f"{layer}.post_attention_layernorm", width)
        if self.shape.experts:
            self._experts(f"{layer}.{self.family.experts_module}")
        else:
            self._mlp(f"{layer}.mlp", sizes.MLP_WIDTH)

    def _norm(self, name: str, size: int, scale: float = 1.0) -> None:
        self.weights.fill(f"{name}.weight", size, scale - 1 if self.family.centred_norms else scale)

    def _attention(self, name: str) -> None:
        weights, family = self.weights, self.family
        queries, keys = self.shape.heads * HEAD_SIZE, self.shape.kv_heads * HEAD_SIZE
        with_gates = 2 * queries if family.recurrent else queries
        weights.reader(f"{name}.q_proj.weight", with_gates, 1.0 if family.qk_norm else _QUERY_GAIN)
        weights.reader(f"{name}.k_proj.weight", keys)
        weights.reader(f"{name}.v_proj.weight", keys)
        gates_pass = 0.5 if family.recurrent else 1.0
        weights.writer(f"{name}.o_proj.weight", queries, _ATTENTION_GAIN / gates_pass)
        if family.qk_norm:
            self._norm(f"{name}.q_norm", HEAD_SIZE, _QUERY_GAIN)
            self._norm(f"{name}.k_norm", HEAD_SIZE)
        if family.qkv_bias:
            for part, size in (("q", queries), ("k", keys), ("v", keys)):
                weights.small(f"{name}.{part}_proj.bias", size)

    def _delta_net(self, name: str) -> None:
        weights, heads = self.weights, sizes.RECURRENT_VALUE_HEADS
        values = heads * HEAD_SIZE
        mixed = 2 * sizes.RECURRENT_KEY_HEADS * HEAD_SIZE + values
        weights.reader(f"{name}.in_proj_qkv.weight", mixed)
        weights.reader(f"{name}.in_proj_z.weight", values)
        weights.reader(f"{name}.in_proj_a.weight", heads)
        weights.reader(f"{name}.in_proj_b.weight", heads)
        # Small inputs keep the activation near linear. Else every value has the same mean, which drowns it.
        weights.small(f"{name}.conv1d.weight", mixed, 1, sizes.CONVOLUTION_TOKENS)
        weights.put(f"{name}.A_log", np.log(_DECAY_RATES))
        weights.fill(f"{name}.dt_bias", heads, 0)
        weights.fill(f"{name}.norm.weight", HEAD_SIZE, 1)
        weights.writer(f"{name}.out_proj.weight", values, _ATTENTION_GAIN)

    def _experts(self, name: str) -> None:
        self.weights.reader(f"{name}.gate.weight", self.shape.experts, _ROUTER_GAIN)
        for expert in range(self.shape.experts):
            self._mlp(f"{name}.experts.{expert}", sizes.EXPERT_WIDTH)
        if self.family.shared_expert:
            self._mlp(f"{name}.shared_expert", sizes.EXPERT_WIDTH)
            self.weights.reader(f"{name}.shared_expert_gate.weight", 1)

    def _mlp(self, name: str, width: int) -> None:
        gate, up, down = self.family.expert_parts
        self.weights.reader(f"{name}.{gate}.weight", width)
        self.weights.reader(f"{name}.{up}.weight", width)
        self.weights.writer(f"{name}.{down}.weight", width)
