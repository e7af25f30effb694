"""A model that would score wrongly is refused in one sentence, and one that is slow or odd gets a warning."""

import copy
import json
import re
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from quadcal.backends.torch import fused
from quadcal.backends.torch.engine import TorchScorer
from quadcal.errors import InvalidInput
from quadcal.scoring.encoding import reasoning_notices
from quadcal.settings import ModelSettings
from tests import tiny
from tests.servers import running_api


def refusal(folder):
    with pytest.raises(InvalidInput) as raised:
        TorchScorer.load(ModelSettings(str(folder), device="cpu"))
    detail = raised.value.detail.replace(str(folder), "")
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
    assert re.fullmatch(rf"[^.]*{kind}[^.]*\({model_type}\)[^.]*causal[^.]*\.", refusal(tmp_path))


def test_a_model_that_looks_ahead_is_refused_whatever_its_configuration_says():
    with pytest.raises(InvalidInput, match="sees each label before"):
        tiny.scorer(tiny.model("gemma3_text", use_bidirectional_attention=True))


@pytest.mark.parametrize("quantisation", [{"quant_method": "novel"}, {"bits": 4, "group_size": 64}])
def test_unknown_quantisation_is_refused(tmp_path, quantisation):
    config = Path(tiny.save_model(tmp_path), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": quantisation}))
    assert "quantised by an unknown method" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("model.norm.weight"), "has no weights for model.norm"),
        (lambda weights: weights.update({"lm_head.weight_scale": torch.ones(1)}), "scales that would be"),
        (lambda weights: weights["model.norm.weight"].fill_(torch.nan), "gives NaN in float32"),
    ],
)
def test_unusable_weights_are_refused(tmp_path, change, message):
    path = Path(tiny.save_model(tmp_path), "model.safetensors")
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    change(weights)
    save_file(weights, path)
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
