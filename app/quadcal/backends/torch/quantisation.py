"""Decides how a quantised checkpoint is loaded, or says what it needs."""

import os
from importlib.util import find_spec
from typing import Any

from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING
from transformers.utils import ENV_VARS_TRUE_VALUES

from quadcal.errors import InvalidInput, quoted

# transformers names one missing package at a time, and sometimes blames the hardware instead.
_PACKAGES = {
    "awq": ["gptqmodel"],
    "bitsandbytes": ["bitsandbytes"],
    "compressed-tensors": ["compressed-tensors"],
    "gptq": ["gptqmodel", "optimum"],
}
# The kernels for these methods are code from the hub. Without them, the weights are expanded as they load.
_EXPANDABLE = ("fp8", "mxfp4")


def prepare_quantisation(name: str, config: Any) -> bool | None:
    """Return whether the weights stay quantised in memory, or None if the checkpoint is not quantised.

    It changes `config` if they are to be expanded.
    """
    found = (getattr(part, "quantization_config", None) for part in (config, config.get_text_config()))
    if not (settings := next(filter(None, found), None)):
        return None
    bits_and_bytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    method = "bitsandbytes" if bits_and_bytes else settings.get("quant_method")
    # transformers would load an unknown format without its scales.
    if not bits_and_bytes and method not in AUTO_QUANTIZATION_CONFIG_MAPPING:
        detail = f"{name!r} is quantised by an unknown method ({quoted(method)})."
        raise InvalidInput("model_not_loaded", detail, hint="Use its original instead.")
    if method in _EXPANDABLE and os.environ.get("USE_HUB_KERNELS", "").upper() not in ENV_VARS_TRUE_VALUES:
        settings["dequantize"] = True
    expanded = bool(settings.get("dequantize"))
    needed = [] if expanded and method == "mxfp4" else ["accelerate", *_PACKAGES.get(method, [])]
    if missing := [package for package in needed if not find_spec(package.replace("-", "_"))]:
        hint = f"To load it, run: pip install {' '.join(missing)}"
        raise InvalidInput("model_not_loaded", f"{name!r} is quantised ({method}).", hint=hint)
    return not expanded
