"""Flags that several commands share. Every flag is also the environment variable QUADCAL_<FLAG>."""

from dataclasses import fields
from typing import Annotated, Any

import typer

from quadcal.settings import ModelSettings, Profile


def flag(name: str, help: str, **arguments: Any) -> Any:
    return typer.Option(
        f"--{name}", envvar="QUADCAL_" + name.upper().replace("-", "_"), help=help, **arguments
    )


def model_settings(context: typer.Context) -> ModelSettings:
    """From the command's flags of the same names."""
    return ModelSettings(**{field.name: context.params[field.name] for field in fields(ModelSettings)})


Host = Annotated[str, flag("host", "The address to listen on.")]
Port = Annotated[int, flag("port", "The port to listen on.", min=0, max=65535)]
Model = Annotated[str, flag("model", "A causal language model: its hub name or its folder.")]
Revision = Annotated[
    str | None, flag("revision", "A hub commit, tag or branch. The default model's is pinned.")
]
Device = Annotated[str, flag("device", "auto, cpu, mps, cuda or cuda:N.")]
Dtype = Annotated[str, flag("dtype", "auto, float32, bfloat16, float16 or int8.")]
SpeedProfile = Annotated[
    Profile, flag("profile", "With fast, auto and probe stop at 60% of the model's depth.")
]
MaxBatchTokens = Annotated[
    int | None, flag("max-batch-tokens", "Tokens in one pass. Default: 384, or by a GPU's memory.", min=1)
]
PrefixCacheMb = Annotated[
    int | None, flag("prefix-cache-mb", "Memory for prompts' prefixes. Default: 256, or by a GPU's.", min=0)
]
MaxQueue = Annotated[int, flag("max-queue", "Requests under way beyond which the answer is 429.", min=1)]
MaxContextTokens = Annotated[
    int, flag("max-context-tokens", "Texts are cut to fit a prompt this long.", min=16)
]
Encoder = Annotated[
    str, flag("encoder", "The sentence encoder that auto may use, or none. Loaded when needed.")
]
