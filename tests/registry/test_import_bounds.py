"""An archive that claims more than it holds, or would cost far more than its size, is refused unrun."""

import hashlib
import io
import json
import pickle
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from quadcal.errors import InvalidInput
from quadcal.limits import DEFAULT_LIMITS, MB
from quadcal.registry import archive, plain
from quadcal.service.promotion import export_version
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests.api.test_promotion import members, zipped

VAST = (1500 * MB).to_bytes(8, "little")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    shutil.unpack_archive(Path(__file__).with_name("format-4.zip"), folder := tmp_path_factory.mktemp("old"))
    return members(export_version(Service(FolderStore(folder), None), "student", None, True)[1])


def refusal(files, name, content):
    files = files | {name: content}
    sums = {name: hashlib.sha256(own).hexdigest() for name, own in files.items() if name != "manifest.json"}
    packed = zipped(files, sha256=sums)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput) as caught:
            archive.unpack(packed, DEFAULT_LIMITS)
        assert tracemalloc.get_traced_memory()[1] < 50 * MB
    finally:
        tracemalloc.stop()
    assert caught.value.code == "invalid_archive"
    return str(caught.value)


def array_of_shape(shape):
    written = plain.dumps(np.zeros(77))[11:]  # The frame is dropped, because its length changes.
    return written.replace(b"KM\x85", pickle.dumps(shape, 4)[11:-2].replace(pickle.MEMOIZE, b""))


PICKLES = {
    "a vast bytearray": (pickle.BYTEARRAY8 + VAST, "opcode"),
    "vast bytes": (pickle.BINBYTES8 + VAST, "opcode"),
    "a vast number": (pickle.LONG4 + VAST[:4], "opcode"),
    "a vast memo": (b"N" + pickle.LONG_BINPUT + VAST[:4], "opcode"),
    "a missing memo": (pickle.LONG_BINGET + VAST[:4], "Memo"),
    "a vast text": (pickle.BINUNICODE + VAST[:4], "calibrator.joblib"),
    "a vast frame": (pickle.FRAME + VAST, "calibrator.joblib"),
    "many objects": (b"}" * 20_000, "more than 10,000 values"),
    "a repeated text": (pickle.dumps(["a" * 10_000] * 100, 4), "more than 10,000 values"),
    "a repeated list": (pickle.dumps([[1]] * 2, 4), "container twice"),
    "a deep key": (b"})" + pickle.TUPLE1 * 5000 + b"Ns", "key"),
    "a vast array": (array_of_shape((2**30, 1)), "claims more"),
    "a vast empty array": (array_of_shape((2**30, 0)), "claims more"),
    "a negative size": (array_of_shape((-1, 1)), "claims more"),
    "a text for a size": (array_of_shape(("a", 2**30)), "claims more"),
}


@pytest.mark.parametrize("fault", PICKLES)
def test_a_pickle(files, monkeypatch, fault):
    monkeypatch.setattr(plain, "_MAX_STEPS", 10_000)
    content, message = PICKLES[fault]
    assert message in refusal(files, "calibrator.joblib", content + pickle.STOP)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_features_that_claim_more_than_they_hold(files, compression):
    header = {"descr": "<f8", "fortran_order": False, "shape": (2**27, 2)}
    with (
        zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as arrays,
        arrays.open("a.npy", "w") as file,
    ):
        np.lib.format.write_array_header_1_0(file, header)
    assert "more than the file holds" in refusal(files, "scores.npz", buffer.getvalue())


def node(operator, *inputs, output="out"):
    return helper.make_node(operator, inputs, [output])


SQUARE = node("Add", "column", "row", output="square")
GRAPHS = {
    "one vast value": ([node("Add", "long", "row")], "too much"),
    "many large values": ([node("Add", "column", "row", output=str(n)) for n in range(40)], "too much"),
    "slow products": (
        [SQUARE, *(node("MatMul", "square", "square", output=str(n)) for n in range(6))],
        "too much",
    ),
    "a shape from the text": (
        [node("Reshape", "input_ids", "flat", output="ids"), node("Reshape", "row", "ids")],
        "unknown size",
    ),
}


@pytest.mark.parametrize("fault", GRAPHS)
def test_a_costly_graph(files, fault):
    model, (nodes, message) = onnx.load_from_string(files["student.onnx"]), GRAPHS[fault]
    shapes = {"row": (1, 3000), "column": (3000, 1), "long": (100_000, 1)}
    arrays = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()} | {"flat": np.array([-1])}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    model.graph.node.extend(nodes)
    assert message in refusal(files, "student.onnx", model.SerializeToString())


def test_a_weight_or_a_padding_that_is_only_claimed(files):
    model = onnx.load_from_string(files["student.onnx"])
    model.graph.initializer.add(name="vast", data_type=onnx.TensorProto.FLOAT, dims=[2**30])
    assert "claims more" in refusal(files, "student.onnx", model.SerializeToString())
    padding = {
        "strategy": {"Fixed": 2**30},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "",
    }
    tokenizer = json.loads(files["student-tokenizer.json"]) | {"padding": padding}
    assert "pads" in refusal(files, "student-tokenizer.json", json.dumps(tokenizer).encode())
