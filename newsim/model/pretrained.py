"""Conversion of a Hugging Face BERT checkpoint's weights to a PairNetwork."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from newsim.errors import InputError
from newsim.model.network import PairNetwork
from newsim.schema.network_input import NetworkConfig
from newsim.schema.verdicts import ADVERT, EMPTY, GENERAL, OFF_TOPIC, SPECIFIC

_OUTER_NAMES = {
    "embeddings.tokens": "embeddings.word_embeddings",
    "embeddings.types": "embeddings.token_type_embeddings",
    "embeddings.positions": "embeddings.position_embeddings",
    "embeddings.norm": "embeddings.LayerNorm",
    "pooler": "pooler.dense",
}
_LAYER_NAMES = {
    "merge": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}
# Next-sentence logits are large; scaled down, they leave gradients that training can use.
_NEXT_SENTENCE_SCALE = 0.45
# The pretrained pooler saturates its tanh, which would give all off-topic comments much the same score.
_POOLER_SCALE = 0.25
_UNSEEN_KIND_BIAS = {GENERAL: -1.0, EMPTY: -4.0, ADVERT: -4.0}


@dataclass(frozen=True)
class Checkpoint:
    model: Any  # transformers.BertForNextSentencePrediction
    tokenizer: Tokenizer
    tokenizer_wrapper: Any  # the transformers object around `tokenizer`
    shape: dict[str, Any]  # the fields of NetworkConfig that the checkpoint decides

    def save(self, directory: Path) -> None:
        """Write the files that `load_checkpoint` reads."""
        self.model.save_pretrained(directory)
        self.tokenizer_wrapper.save_pretrained(directory)


def load_checkpoint(name: str) -> Checkpoint:
    """Load any BERT-architecture checkpoint, by name or from a directory."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name)
        if config.model_type != "bert" or config.hidden_act != "gelu":
            raise InputError(f"the encoder {name} is not a BERT model; set training.encoder to one that is")
        model = transformers.BertForNextSentencePrediction.from_pretrained(name, dtype=torch.float32)
        wrapper: Any = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load the encoder {name} ({str(error).splitlines()[0][:120]}); "
            "set HF_ENDPOINT to a Hugging Face mirror, or training.encoder to a local directory that holds it"
        ) from error
    tokenizer = wrapper.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    shape = {
        "vocabulary_size": config.vocab_size,
        "hidden_size": config.hidden_size,
        "layers": config.num_hidden_layers,
        "heads": config.num_attention_heads,
        "feed_forward_size": config.intermediate_size,
        "max_positions": config.max_position_embeddings,
        "layer_norm_eps": config.layer_norm_eps,
        "cls_token": wrapper.cls_token_id,
        "sep_token": wrapper.sep_token_id,
    }
    return Checkpoint(model, tokenizer, wrapper, shape)


def create_network_from_checkpoint(
    config: NetworkConfig, checkpoint: Checkpoint, next_sentence_head: bool
) -> PairNetwork:
    source = checkpoint.model.bert.state_dict()
    network = PairNetwork(config)
    names = dict(_OUTER_NAMES)
    weights = network.state_dict()
    for layer in range(config.layers):
        names |= {
            f"layers.{layer}.{name}": f"encoder.layer.{layer}.{source_name}"
            for name, source_name in _LAYER_NAMES.items()
        }
        for part in ("weight", "bias"):
            weights[f"layers.{layer}.project.{part}"] = torch.cat(
                [source[f"encoder.layer.{layer}.attention.self.{role}.{part}"] for role in ("query", "key", "value")]
            )
    for name in weights:
        module, _, part = name.rpartition(".")
        if module in names:
            weights[name] = source[f"{names[module]}.{part}"]
    if next_sentence_head:
        weights |= _create_head_from_next_sentence(config, checkpoint.model.cls.seq_relationship)
        weights |= {name: weights[name] * _POOLER_SCALE for name in ("pooler.weight", "pooler.bias")}
    network.load_state_dict(weights)
    return network


def _create_head_from_next_sentence(config: NetworkConfig, head: torch.nn.Linear) -> dict[str, torch.Tensor]:
    """Initialise the head from next-sentence prediction, a pretraining task that is close to relevance."""
    signs = torch.tensor([{SPECIFIC: 1.0, OFF_TOPIC: -1.0}.get(kind, 0.0) for kind in config.kinds])
    is_next_weight = (head.weight[0] - head.weight[1]).detach() * _NEXT_SENTENCE_SCALE / 2
    bias = torch.tensor([_UNSEEN_KIND_BIAS.get(kind, 0.0) for kind in config.kinds])
    return {"head.weight": signs[:, None] * is_next_weight, "head.bias": bias}
