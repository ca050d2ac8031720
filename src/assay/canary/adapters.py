"""LoRA adapters for a canary. Each changes what attention stores, so no two may share a cached prefix."""

from typing import Any

from assay.canary.shape import Shape
from assay.canary.weights import Array, Weights

RANK = 8  # the least that every server's LoRA kernels take
_TARGETS = ("q_proj", "k_proj", "v_proj", "o_proj")
_GAIN = 1.0  # as large as the weights that it is added to, so that each adapter is plainly another model
PEFT_PREFIX = "base_model.model."


def adapter_name(number: int) -> str:
    return f"adapter-{number}"


def adapter_tensors(shape: Shape, base: dict[str, Array], seed: int, number: int) -> dict[str, Array]:
    """Named `<module>.lora_A.weight` and `<module>.lora_B.weight`. B times A is added to the module."""
    weights, own = Weights(seed, shape.width), f"{adapter_name(number)}/"
    for name, values in base.items():
        module = name.removesuffix(".weight")
        if module == name or not module.endswith(_TARGETS):
            continue
        rows, columns = values.shape
        down, up = f"{own}{module}.lora_A.weight", f"{own}{module}.lora_B.weight"
        if module.endswith("o_proj"):
            weights.inner(down, RANK, columns)
            weights.writer(up, RANK, _GAIN)
        else:
            weights.reader(down, RANK)
            weights.inner(up, rows, RANK, _GAIN)
    return {name.removeprefix(own): values for name, values in weights.tensors.items()}


def peft_config() -> dict[str, Any]:
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": None,
        "r": RANK,
        "lora_alpha": RANK,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": list(_TARGETS),
    }
