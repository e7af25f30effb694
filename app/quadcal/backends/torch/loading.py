"""Loads a model's files, and refuses a model that would score wrongly or does not fit."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from quadcal.backends.torch import devices
from quadcal.backends.torch.sources import model_source
from quadcal.errors import InvalidInput, QuadCalError, quoted
from quadcal.settings import PINNED_REVISIONS

_MODEL_FILES = {".safetensors", ".bin", ".json", ".model", ".txt"}
_SCALES = re.compile(r"(weight_scale\w*|scale_inv|\.scales|\.SCB)$")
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
    with model_source(name, revision, auto_class) as (path, _, revision, source):
        config = transformers.AutoConfig.from_pretrained(path, **source)
        config.name_or_path = name  # transformers corrects the tokenizers of some models by their names.
        if auto_class is transformers.AutoModelForCausalLM:
            _check_causal(name, config)
        if not (quantised := _check_quantisation(name, config)):
            _check_size(auto_class, name, config, dtype, device)
        tokenizer = transformers.AutoTokenizer.from_pretrained(path, config=config, **source)
        model, report = auto_class.from_pretrained(path, dtype=dtype, output_loading_info=True, **source)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        # transformers fills these at random, so every start would give other scores.
        detail = f"{name!r} has no weights for {missing[0]}. Check that it is the right type of model."
        raise InvalidInput("model_not_loaded", detail)
    if not quantised and (scales := sorted(filter(_SCALES.search, report["unexpected_keys"]))):
        detail = f"{name!r} has quantisation scales that would be ignored ({scales[0]}), so use its original."
        raise InvalidInput("model_not_loaded", detail)
    with explaining_device_errors(name, model, device):
        return Loaded(model.to(device).eval(), tokenizer, revision)


@contextmanager
def explaining_load_errors(name: str) -> Iterator[None]:
    """Turn a failure to find or read a model into a message for the operator."""
    transformers.logging.set_verbosity_error()
    try:
        yield
    except QuadCalError:
        raise
    except Exception as error:  # The hub, safetensors and transformers share no base exception.
        cause = devices.first_line(error)
        detail = f"Cannot load {name!r}, which must be a hub name or a model's folder: {cause}."
        raise InvalidInput("model_not_loaded", detail) from error


@contextmanager
def explaining_device_errors(name: str, model: Any, device: torch.device) -> Iterator[None]:
    """Turn a failure of the device while a model is being set up into a message for the operator."""
    parameters, dtype, free = model.num_parameters(), model.dtype, devices.free_bytes(device)
    if free is not None and model.device == device:
        free += parameters * dtype.itemsize
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if devices.is_out_of_memory(error):
            raise devices.does_not_fit(name, parameters, dtype, free) from None
        if devices.is_device_error(error):
            detail = (
                f"{name!r} failed on {device}: {devices.first_line(error)}. Check the GPU and its driver."
            )
            raise InvalidInput("invalid_settings", detail) from None
        raise


def locate(name: str, revision: str | None = None) -> tuple[str, dict[str, Any]]:
    """Return the revision that identifies the model, and the arguments that load it."""
    if Path(name).is_dir():
        return _folder_digest(Path(name)), {"trust_remote_code": False}
    revision = revision or PINNED_REVISIONS.get(name)
    try:
        config = hf_hub_download(name, "config.json", revision=revision)
    except RemoteEntryNotFoundError:  # A sentence encoder need not be built on transformers.
        config = hf_hub_download(name, "modules.json", revision=revision)
    commit = Path(config).parent.name
    return commit, {"trust_remote_code": False, "revision": commit}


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
    detail = f"{name!r} is {kind} ({config.model_type}), so choose a causal language model for text instead."
    raise InvalidInput("model_not_loaded", detail)


def _check_quantisation(name: str, config: Any) -> bool:
    """Return whether the model is quantised. transformers would load an unknown format without its scales."""
    found = (getattr(part, "quantization_config", None) for part in (config, config.get_text_config()))
    if not (settings := next(filter(None, found), None)):
        return False
    method = settings.get("quant_method")
    bits_and_bytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    if not bits_and_bytes and method not in AUTO_QUANTIZATION_CONFIG_MAPPING:
        detail = (
            f"{name!r} is quantised by an unknown method ({quoted(method)}), so use its original instead."
        )
        raise InvalidInput("model_not_loaded", detail)
    return True


def _check_size(auto_class: Any, name: str, config: Any, dtype: torch.dtype, device: torch.device) -> None:
    """Refuse weights that the GPU cannot hold, before they fill the host's memory on their way there."""
    if (free := devices.free_bytes(device)) is None:
        return
    with torch.device("meta"):
        parameters = auto_class.from_config(config, trust_remote_code=False).num_parameters()
    if parameters * dtype.itemsize > free:
        raise devices.does_not_fit(name, parameters, dtype, free)


def _folder_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    # A sentence encoder that is not built on transformers may keep all its files in folders of their own.
    for path in sorted(folder.glob("*" if (folder / "config.json").exists() else "**/*")):
        if path.suffix in _MODEL_FILES:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]
