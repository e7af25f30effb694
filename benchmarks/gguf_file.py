"""Writes a Llama-family model as a GGUF file, for llama.cpp."""

import json
from pathlib import Path
from typing import Any

import gguf


def write_gguf(
    model: Any, path: Path, tokenizer: Any = None, splitter: str = "gpt-2", kind: str = "F32"
) -> None:
    """Write the file, with its matrices in the precision that llama.cpp calls `kind`.

    `tokenizer` is a byte-level BPE that llama.cpp knows as `splitter`. Without one, callers must pass token
    ids.
    """
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2" if tokenizer else "none")
    if tokenizer:
        _add_vocabulary(writer, tokenizer, config.vocab_size, splitter)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring pairs, where transformers rotates a head's two halves.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        precision = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        values = gguf.quantize(weight.float().cpu().numpy(), precision)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values, raw_dtype=precision)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer: Any, tokenizer: Any, size: int, splitter: str) -> None:
    special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    types = gguf.TokenType
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(size)))
    writer.add_token_types([types.CONTROL if index in special else types.NORMAL for index in range(size)])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
