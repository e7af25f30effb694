"""A model that would score wrongly is refused in one sentence, and one that is slow or odd gets a warning."""

import copy
import json
import re
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from quadcal.backends.torch import fused, quantisation
from quadcal.backends.torch.engine import TorchScorer
from quadcal.backends.torch.loading import load
from quadcal.errors import InvalidInput
from quadcal.scoring.base import ScoreQuery
from quadcal.scoring.encoding import reasoning_notices
from quadcal.settings import ModelSettings
from quadcal.task.prompt import Prompt
from tests import oracle, tiny
from tests.servers import running_api


def refusal(folder):
    with pytest.raises(InvalidInput) as raised:
        TorchScorer.load(ModelSettings(str(folder), device="cpu"))
    detail = str(raised.value).replace(str(folder), "")
    assert (raised.value.code, len(detail) < 200) == ("model_not_loaded", True)
    return detail


@pytest.mark.parametrize(
    ("model_type", "kind"),
    [
        ("bert", "masked language"),
        ("roberta", "masked language"),
        ("modernbert", "masked language"),
        ("t5", "encoder-decoder"),
        ("bart", "encoder-decoder"),
        ("paligemma", "multimodal"),
    ],
)
def test_other_kinds_of_model_are_refused_by_their_configuration(tmp_path, model_type, kind):
    transformers.AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    assert re.fullmatch(rf"[^.]*{kind}[^.]*\({model_type}\)\. [^.]*causal[^.]*\.", refusal(tmp_path))


def test_a_model_that_looks_ahead_is_refused_whatever_its_configuration_says():
    with pytest.raises(InvalidInput, match="sees each label before"):
        tiny.scorer(tiny.model("gemma3_text", use_bidirectional_attention=True))


def mark_quantised(folder, settings):
    config = Path(folder, "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": settings}))


def change_weights(folder, change):
    path = Path(folder, "model.safetensors")
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    change(weights)
    save_file(weights, path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "novel"}, "quantised by an unknown method"),
        ({"bits": 4, "group_size": 64}, "quantised by an unknown method"),
        ({"quant_method": "fp8"}, r"\(fp8\).*pip install accelerate$"),
        ({"load_in_4bit": True}, "pip install accelerate bitsandbytes$"),
        ({"quant_method": "awq"}, "pip install accelerate gptqmodel$"),
        ({"quant_method": "gptq", "bits": 4}, "pip install accelerate gptqmodel optimum$"),
        ({"quant_method": "compressed-tensors"}, "pip install accelerate compressed-tensors$"),
    ],
)
def test_a_quantised_model_that_cannot_load_is_refused_by_its_configuration(
    tmp_path, monkeypatch, settings, message
):
    monkeypatch.setattr(quantisation, "find_spec", lambda _: None)
    transformers.LlamaConfig().save_pretrained(tmp_path)
    mark_quantised(tmp_path, settings)
    assert re.search(message, refusal(tmp_path))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mxfp4_weights_are_expanded_with_no_other_package(tmp_path, dtype):
    model, values = tiny.model("gpt_oss"), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    model.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)

    def quantise(weights):
        for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
            # A code is a sign and one of eight values, and 32 of them share a power of two.
            codes = torch.randint(16, weights.pop(name).mT.shape)
            model.get_parameter(name).data = (values[codes % 8] * (1 - codes // 8 * 2) / 16).mT.contiguous()
            blocks = (codes[..., ::2] + 16 * codes[..., 1::2]).byte().unflatten(2, (-1, 16))
            weights[f"{name}_blocks"] = blocks
            weights[f"{name}_scales"] = torch.full(blocks.shape[:3], 127 - 4, dtype=torch.uint8)

    change_weights(tmp_path, quantise)
    mark_quantised(tmp_path, {"quant_method": "mxfp4"})
    loaded = load(transformers.AutoModelForCausalLM, str(tmp_path), None, dtype).model
    torch.testing.assert_close(loaded.state_dict(), model.to(dtype).state_dict(), atol=0, rtol=0)
    assert tiny.scorer(loaded).plan.fallback is None


@pytest.mark.parametrize("old_layout", [True, False])
@pytest.mark.parametrize(("text_type", "tied"), [("mistral", False), ("ministral3", True)])
def test_mistral_3_loads_as_its_language_model(tmp_path, text_type, tied, old_layout):
    text = tiny.model("mistral", sliding_window=None).config.to_dict() | {"model_type": text_type}
    text.pop("rope_parameters")
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Mistral3Config(text_config=text, vision_config=vision, tie_word_embeddings=tied)
    whole = transformers.Mistral3ForConditionalGeneration(config).eval()
    # Published checkpoints leave this at its default, whether or not they have an output layer of their own.
    config.tie_word_embeddings = True
    whole.save_pretrained(tmp_path, save_original_format=old_layout)
    tiny.tokenizer().save_pretrained(tmp_path)
    scorer = TorchScorer.load(ModelSettings(str(tmp_path), device="cpu"))
    assert scorer.plan.passes.name == ("fused" if text_type == "mistral" else "packed")
    query = ScoreQuery(prompt=Prompt(template="{text}: {label}"), inputs=[{"text": "hi"}], words=[["refund"]])
    expected = sum(oracle.continuation(whole, tiny.tokenizer(), "hi:", " refund"))
    assert scorer.score(query).log_probs[0, 0] == pytest.approx(expected, abs=1e-3)


def test_mamba_uses_plain_passes_even_where_rounding_would_hide_the_fault_in_its_cache():
    plan = tiny.scorer(tiny.model("mamba").bfloat16()).plan
    assert (plan.passes.name, plan.fallback) == ("plain", None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("model.norm.weight"), "has no weights for model.norm"),
        (lambda weights: weights.update({"lm_head.weight_scale": torch.ones(1)}), "scales that would be"),
        (lambda weights: weights["model.norm.weight"].fill_(torch.nan), "gives NaN in float32"),
    ],
)
def test_unusable_weights_are_refused(tmp_path, change, message):
    change_weights(tiny.save_model(tmp_path), change)
    assert message in refusal(tmp_path)


@pytest.mark.parametrize("factor", [2, torch.nan])
def test_a_fall_back_to_slower_passes_is_a_warning(monkeypatch, caplog, factor):
    norm = fused._rms_norm
    monkeypatch.setattr(fused, "_rms_norm", lambda *arguments: factor * norm(*arguments))
    assert tiny.scorer().plan.passes.name == "packed"
    [record] = [record for record in caplog.records if record.levelname == "WARNING"]
    assert "slower passes, because fused passes differ from plain ones" in record.message


@pytest.mark.parametrize(
    ("ending", "warned"),
    [
        ("assistant\n<think>\n", True),
        ("[/INST][THINK]", True),
        ("<seed:think>", True),
        ("<think>\n\n</think>\n\n", False),
        ("<think> is a tag</s>assistant\n", False),
    ],
)
def test_open_reasoning_is_recognised(ending, warned):
    assert bool(reasoning_notices("Ticket: hi" + ending)) == warned


def test_a_fit_warns_of_a_chat_template_that_opens_reasoning(tmp_path):
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template += "<think>\n"
    scorer = TorchScorer(tiny.model(), tokenizer, "0", ModelSettings(encoder="none"))

    def warned(path, **body):
        warnings = client.post(path, json=body).raise_for_status().json()["warnings"]
        return "reasoning_template" in [warning["code"] for warning in warnings]

    with running_api(tmp_path, scorer) as client:
        fit = {"task_id": "t", "examples": tiny.TICKETS[:24], "method": "bc"}
        assert not warned("/calibrators", prompt={"chat": False}, **fit)
        assert warned("/calibrators?dry_run=true", prompt={"chat": True}, **fit)
        assert warned("/calibrators", prompt={"chat": True}, **fit)
        assert warned("/calibrators/t/refit", method="none")
