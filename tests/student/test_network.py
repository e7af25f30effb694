"""The ONNX graph, the network that runs it, and its export."""

import io
import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np
import onnx
import pytest
import torch
import transformers
from scipy.special import log_softmax
from tokenizers import Tokenizer, models, pre_tokenizers

from quadcal.backends.torch.student import Student
from quadcal.backends.torch.student_onnx import to_onnx
from quadcal.caller import CALLER, Caller
from quadcal.failures import Abandoned
from quadcal.student import network as network_module
from quadcal.student.cost import check_cost
from quadcal.student.export import export_zip
from quadcal.student.graph import with_calibration
from quadcal.student.network import Network
from quadcal.student.tokens import RowTokenizer, define_tokenizer, padded
from quadcal.task.prompt import Prompt
from tests import tiny
from tests.manual import blocks

ROWS = [[row["text"], row["label"]] for row in tiny.TICKETS[:40]] + [["", ""], ["word " * 9000, "end"]]


@pytest.fixture(scope="module")
def network(trained):
    return Network(trained.onnx, trained.tokenizer)


def rounded(values, levels):
    scales = values.abs().amax(dim=-1, keepdim=True) / levels
    return (values / scales).round() * scales


@pytest.mark.parametrize(
    ("family", "layers"), [("bert", 4), ("bert", 1), ("camembert", 3), ("mpnet", 4), ("xlm-roberta", 3)]
)
def test_the_graph_agrees_with_torch(trained, family, layers):
    torch.manual_seed(0)
    size = {"vocab_size": 800, "hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 64}
    config = transformers.AutoConfig.for_model(
        family, **size, num_hidden_layers=layers, max_position_embeddings=514
    )
    encoder = transformers.AutoModel.from_config(config)
    for weight in encoder.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    student = Student("tiny", encoder, 3)
    torch.nn.init.normal_(student.head.weight, std=0.2)
    rows = ROWS[-6:]
    inputs = padded([RowTokenizer(trained.tokenizer).encode(row).ids for row in rows])
    graph = to_onnx(student)
    for linear in (each for each in encoder.modules() if isinstance(each, torch.nn.Linear)):
        linear.weight.data = rounded(linear.weight.data, 63)
        linear.register_forward_pre_hook(lambda _, tokens: rounded(tokens[0], 127))
    expected = student(**{name: torch.from_numpy(x) for name, x in inputs.items()}).log_softmax(dim=1)
    onnx.checker.check_model(graph, full_check=True)
    found = Network(graph, trained.tokenizer).run(rows).log_probs
    # A state that lies on the boundary may be rounded either way.
    np.testing.assert_allclose(found, expected.detach(), atol=0.03)


def test_an_answer_depends_on_neither_its_batch_nor_the_threads(network, monkeypatch):
    with ThreadPoolExecutor(3) as callers:
        alone = list(callers.map(lambda row: network.run([row]), ROWS))
    monkeypatch.setattr(network_module, "_thread_count", lambda: 2)
    monkeypatch.setattr(network_module, "_CHUNK_ROWS", 30)
    for found, expected in zip(network.run(ROWS), zip(*alone), strict=True):
        np.testing.assert_allclose(found, np.concatenate(expected), atol=1e-5)
    assert network.run([]).log_probs.shape == (0, 3)


def test_a_long_field_is_cut_and_leaves_room_for_the_next(network):
    output = network.run([["word " * 200_000, "refund"], ["word " * 500, "password"], ["word", "refund"]])
    assert output.truncated.tolist() == [True, True, False]
    assert np.abs(output.features[0] - output.features[1]).max() > 1e-4
    np.testing.assert_allclose(np.linalg.norm(output.features, axis=1), 1, atol=1e-5)


def test_special_tokens_are_plain_text(trained):
    ids = RowTokenizer(trained.tokenizer).encode(["a </s> b <s><|turn|>"]).ids
    assert ids[0] == 0
    assert not {0, 1, 3} & set(ids[1:])
    unigram = Tokenizer(models.Unigram([("<unk>", 0), ("</s>", 0), *((c, -5) for c in "▁</s>")], 0))
    unigram.pre_tokenizer = pre_tokenizers.Metaspace()
    unigram.add_special_tokens(["<unk>", "</s>"])
    assert RowTokenizer(define_tokenizer(unigram.to_str(), 9)).encode(["</s> "]).ids == [2, 3, 4, 5, 6, 2]


def test_a_caller_who_has_left_stops_the_run(network):
    caller, context = Caller(), copy_context()
    caller.cancelled.set_result(None)
    context.run(CALLER.set, caller)
    with pytest.raises(Abandoned):
        context.run(network.run, ROWS)


def test_calibrations_are_baked_in(trained, network):
    graph, expected = trained.onnx, network.run(ROWS).log_probs
    for scale, offsets in ((0.5, np.array([1.0, 0, -1])), (3.0, np.array([0, 0.2, 0]))):
        graph, expected = with_calibration(graph, scale, offsets), log_softmax(scale * expected + offsets, 1)
        np.testing.assert_allclose(Network(graph, trained.tokenizer).run(ROWS).log_probs, expected, atol=1e-5)
    with pytest.raises(ValueError, match="3 finite offsets"):
        with_calibration(graph, 1, np.zeros(2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: graph.initializer[0].external_data.add(key="location", value="weights"), "external"),
        (lambda graph: setattr(graph.node[0], "domain", "custom"), "operator"),
        (lambda graph: setattr(graph.node[0], "op_type", "Loop"), "operator"),
        (lambda graph: graph.output.pop(), "outputs"),
        (lambda graph: graph.node.pop(3), "cannot be run"),
    ],
)
def test_a_graph_that_is_not_a_student_is_refused(trained, change, message):
    model = onnx.load_from_string(trained.onnx)
    change(model.graph)
    with pytest.raises(ValueError, match=message):
        Network(model.SerializeToString(), trained.tokenizer)


@pytest.mark.parametrize("trim", [True, False])
def test_the_manuals_recipe_agrees_with_the_server(trained, tmp_path, monkeypatch, trim):
    graph = with_calibration(trained.onnx, 2.0, np.array([0.3, 0, 0]))
    prompt = Prompt(template="{x} {y}", trim=trim, clean=trim)
    exported = export_zip(graph, trained.tokenizer, "abé", ["x", "y"], prompt, None)
    archive = zipfile.ZipFile(io.BytesIO(exported))
    archive.extractall(tmp_path)
    check_cost(graph, trained.tokenizer, 2)
    assert (archive.read("model.onnx"), json.loads(archive.read("fields.json"))) == (graph, ["x", "y"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    exec(blocks("student.md", "python")[-1], recipe := {})
    spaces = "".join(filter(str.isspace, map(chr, range(0x3001))))
    texts = [
        "",
        "<p>late</p>",
        " \n",
        "a </s> b",
        "cafe\u0301 \u212a",
        "a\r\nb\rc\u2028d\x85e",
        f"{spaces}a b{spaces}",
    ]
    texts += ["\u200b a \ufeff", " " * 5000 + "late", "word " * 9000]
    rows = [list(prompt.normalised({"x": text, "y": "refund"}).values()) for text in texts]
    found = [recipe["predict"](text, "refund") for text in texts]
    assert list(found[0]) == ["a", "b", "é"]
    expected = np.exp(Network(graph, trained.tokenizer).run(rows).log_probs)
    np.testing.assert_allclose([list(row.values()) for row in found], expected, atol=1e-3)
    cut = Network(graph, trained.tokenizer).cuts(rows)
    told = [recipe["is_cut"](text, "refund") for text in texts]
    # The recipe counts spaces that the server may have trimmed.
    assert told[-2:] == [True, True]
    assert (told[:-2], cut[-1]) == (cut[:-2].tolist(), True)


def test_the_libraries_are_imported_only_when_a_student_is_loaded():
    program = (
        "import sys, quadcal.student.network, quadcal.student.export\n"
        "print({'onnx', 'onnxruntime', 'tokenizers', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
