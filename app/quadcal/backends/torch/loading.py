"""Loads a model's files, and refuses a model that would score wrongly or does not fit."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import transformers

from quadcal.backends.torch import devices
from quadcal.backends.torch.quantisation import prepare_quantisation
from quadcal.backends.torch.sources import model_source
from quadcal.errors import InvalidInput, Unavailable
from quadcal.failures import EncoderNotLoaded

_SCALES = re.compile(r"(weight_scale\w*|scale_inv|\.scales|\.SCB)$")
# These rename the language model's weights, in the older layout of the checkpoints and in the newer.
_MISTRAL3_TEXT_KEYS = {r"^language_model\.": "", r"^model\.language_model\.": "model."}
_CPU = torch.device("cpu")


class Loaded(NamedTuple):
    model: Any
    tokenizer: Any
    revision: str


def load(
    auto_class: Any, name: str, revision: str | None, dtype: torch.dtype, device: torch.device = _CPU
) -> Loaded:
    """Load a model onto the device. No code from the model's repository is run.

    Whatever its configuration can show to be wrong is refused before the weights are downloaded.
    """
    with model_source(name, revision, auto_class) as (path, folder, revision, source):
        config = transformers.AutoConfig.from_pretrained(path, **source)
        config.name_or_path = name  # transformers corrects the tokenizers of some models by their names.
        network, options = config, dict[str, Any]()
        if auto_class is transformers.AutoModelForCausalLM:
            if config.model_type == "mistral3":
                network = _mistral3_text(config)
                options |= {"key_mapping": _MISTRAL3_TEXT_KEYS}
            _check_causal(name, network)
        if quantised := prepare_quantisation(name, network):
            options |= {"device_map": {"": device}}  # Some quantised weights cannot be moved later.
        else:
            _check_size(auto_class, name, network, dtype, device)
        tokenizer = transformers.AutoTokenizer.from_pretrained(path, config=config, **source)
        if network is not config:
            # Some were published with a wrong pattern for splitting words. Given a hub name, transformers
            # would ask the hub whether to correct it.
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, fix_mistral_regex=True, trust_remote_code=False
            )
        model, report = auto_class.from_pretrained(
            path, config=network, dtype=dtype, output_loading_info=True, **options, **source
        )
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        # transformers fills these at random, so every start would give other scores.
        detail = f"{name!r} has no weights for {missing[0]}."
        raise InvalidInput("model_not_loaded", detail, hint="Check that it is the right type of model.")
    if quantised is None and (scales := sorted(filter(_SCALES.search, report["unexpected_keys"]))):
        detail = f"{name!r} has quantisation scales that would be ignored ({scales[0]})."
        raise InvalidInput("model_not_loaded", detail, hint="Use its original.")
    with explaining_device_errors(name, model, device):
        return Loaded((model if quantised else model.to(device)).eval(), tokenizer, revision)


@contextmanager
def explaining_device_errors(name: str, model: Any, device: torch.device) -> Iterator[None]:
    """Turn a failure of the device while a model is being set up into a message for the operator."""
    weights = list(model.parameters())
    parameters, free = sum(weight.numel() for weight in weights), devices.free_bytes(device)
    dtype, moved = weights[0].dtype, weights[0].device == device
    del weights  # The block may free them.
    if free is not None and moved:
        free += parameters * dtype.itemsize
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if devices.is_out_of_memory(error):
            raise devices.does_not_fit(name, parameters, dtype, free) from None
        if devices.is_device_error(error):
            detail = f"{name!r} failed on {device}: {devices.first_line(error)}."
            raise InvalidInput("invalid_settings", detail, hint="Check the GPU and its driver.") from None
        raise


@contextmanager
def loading_helper() -> Iterator[None]:
    """Raise `EncoderNotLoaded` if a helper model is missing or unsuitable, so that a fit can do without it.

    A device that is full or failing stops the fit instead. Otherwise its result would depend on that.
    """
    try:
        yield
    except InvalidInput as error:
        if error.code == "model_too_large":
            raise Unavailable("out_of_memory", error.detail, hint=error.hint) from None
        if error.code == "invalid_settings":
            raise Unavailable("device_failed", error.detail, hint=error.hint) from None
        raise EncoderNotLoaded(error.detail, hint=error.hint) from error


def _mistral3_text(config: Any) -> Any:
    """Return the configuration of the language model inside one that also reads images."""
    text = config.get_text_config()
    text.tie_word_embeddings |= config.tie_word_embeddings
    if quantisation := getattr(config, "quantization_config", None):
        text.quantization_config = quantisation
    return text


def _check_causal(name: str, config: Any) -> None:
    decodes = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    if getattr(config, "is_encoder_decoder", False):
        kind = "an encoder-decoder model"
    elif type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not decodes:
        kind = "a masked language model"
    elif type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        kind = "a multimodal or other model"
    else:
        return
    detail = f"{name!r} is {kind} ({config.model_type})."
    raise InvalidInput("model_not_loaded", detail, hint="Choose a causal language model for text instead.")


def _check_size(auto_class: Any, name: str, config: Any, dtype: torch.dtype, device: torch.device) -> None:
    """Refuse weights that the GPU cannot hold, before they fill the host's memory on their way there."""
    if (free := devices.free_bytes(device)) is None:
        return
    with torch.device("meta"):
        parameters = auto_class.from_config(copy.deepcopy(config), trust_remote_code=False).num_parameters()
    if parameters * dtype.itemsize > free:
        raise devices.does_not_fit(name, parameters, dtype, free)
