"""Tiny random models and tokenizers, built on the spot so that most tests download nothing."""

import copy
from functools import cache
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from quadcal.backends.torch.engine import TorchScorer
from quadcal.datasets import SAMPLE
from quadcal.files.reader import read_examples
from quadcal.settings import ModelSettings

TICKETS = [{"text": row["text"], "label": row["label"]} for row in read_examples(SAMPLE.read_bytes())]

CHAT_TEMPLATE = (
    "{{ bos_token }}Today is {{ strftime_now('%d %B %Y') }}.\n"
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)

_SIZE = {
    "vocab_size": 800,
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
    # Far above the usual, so that attending to a wrong token moves the scores visibly.
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}
_LLAMA = {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
# SmolLM2-135M's, for a GPU.
REAL_SIZE = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 64,
    "initializer_range": 0.02,
}
_ALTERNATING = ["sliding_attention", "full_attention"] * 2

FAMILIES = {
    "llama": _LLAMA,
    "qwen2": _LLAMA | {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 2},
    "qwen3": _LLAMA,
    "gemma3_text": _LLAMA
    | {"sliding_window": 16, "layer_types": _ALTERNATING, "final_logit_softcapping": 2.0},
    "mistral": _LLAMA | {"sliding_window": 16},
    "granite": _LLAMA | {"logits_scaling": 4.0},
    "gpt_oss": _LLAMA | {"sliding_window": 16, "num_local_experts": 2, "num_experts_per_tok": 2},
    "lfm2": _LLAMA | {"layer_types": ["conv", "full_attention"] * 2},
    "gpt_neo": {"window_size": 40, "attention_types": [[["global", "local"], 2]]},
    "bloom": {},
    "mamba": {"state_size": 4},
}


@cache
def tokenizer(kind="bytes"):
    """`bytes` works like GPT-2's; `pieces` like Llama 2's, with a dummy space and a start token."""
    core = Tokenizer(models.BPE(unk_token="<unk>"))
    if kind == "bytes":
        core.pre_tokenizer, core.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        core.decoder = decoders.Metaspace(prepend_scheme="first")
        core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
        alphabet = [chr(code) for code in (10, *range(33, 127))]
    specials = ["<s>", "</s>", "<unk>", "<|turn|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=800, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([f"Ticket: {row['text']}\nTeam: {row['label']}" for row in TICKETS], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        chat_template=CHAT_TEMPLATE,
    )


def model(family="llama", seed=0, **changes):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **_SIZE | FAMILIES[family] | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def scorer(network=None, kind="bytes", revision="0", **settings):
    settings = ModelSettings(**{"model": "tiny", "encoder": "none"} | settings)
    return TorchScorer(copy.deepcopy(network) if network else model(), tokenizer(kind), revision, settings)


def save_model(folder, seed=0):
    model(seed=seed).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def save_encoder(folder, seed=0, kind="pieces", chat=False, **changes):
    torch.manual_seed(seed)
    config = transformers.BertConfig(**_SIZE | changes, intermediate_size=64)
    transformers.BertModel(config).save_pretrained(folder)
    tokenizer(kind).save_pretrained(folder)
    if not chat:
        Path(folder, "chat_template.jinja").unlink()
    return str(folder)
