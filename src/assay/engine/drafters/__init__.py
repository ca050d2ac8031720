"""Choose the drafter that `--draft` names."""

from pathlib import Path

from assay.engine.checkpoint import Checkpoint
from assay.engine.config import EngineConfig
from assay.engine.drafters.base import Drafter, read_options
from assay.engine.drafters.ngram import NgramDrafter
from assay.engine.drafters.small_model import ModelDrafter
from assay.engine.drafters.trained.spec import is_drafter
from assay.engine.models import load_model
from assay.engine.models.base import Model
from assay.engine.vocabulary import Vocabulary
from assay.errors import InputError, require


def load_drafter(name: str, config: EngineConfig, target: Model, vocabulary: Vocabulary) -> Drafter:
    if name == "ngram":
        return NgramDrafter(config.draft_tokens, **read_options(config.draft_options, min_match=int))
    inside_target = name == "mtp" and not Checkpoint(name, Path(name)).config
    checkpoint = Checkpoint.find(config.model if inside_target else name)
    if not (inside_target or is_drafter(checkpoint.config)):
        return _small_model(checkpoint, config, vocabulary)
    require("torch", "engine", "A trained drafter")
    from assay.engine.drafters.trained import loading

    return loading.load(checkpoint, config, target, inside_target)


def _small_model(checkpoint: Checkpoint, config: EngineConfig, vocabulary: Vocabulary) -> Drafter:
    read_options(config.draft_options)
    model = load_model(checkpoint, config)
    pairs = zip(Vocabulary.load(checkpoint, model.vocab_size).pieces, vocabulary.pieces, strict=False)
    if any(own and theirs and own != theirs for own, theirs in pairs):
        raise InputError(
            f"{checkpoint.name} has another tokenizer than {config.model}, so it cannot draft for it. "
            "Use a smaller model of the same family, or --draft ngram."
        )
    return ModelDrafter(model, checkpoint.name, vocabulary.size, config.draft_tokens)
