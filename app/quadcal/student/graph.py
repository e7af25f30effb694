"""Defines what a student's ONNX graph may contain, and changes its calibration."""

from typing import Any

import numpy as np

from quadcal.arrays import Floats

INPUTS = ("input_ids", "attention_mask")
OUTPUT = "probabilities"
# These name values inside the graph. LOGITS includes SCALE and OFFSETS. The output is its softmax or,
# for independent labels, its sigmoid.
LOGITS, SCALE, OFFSETS = "logits", "scale", "offsets"
# This holds an early layer's state for each token that is not padding, row after row.
STATES = "states"

# These are standard operators that only compute: none has a loop, or reads a file.
_OPERATORS = {
    *("Abs", "Add", "Cast", "CumSum", "Div", "Gather", "Gelu", "Gemm", "LayerNormalization", "MatMul"),
    *("MatMulInteger", "Mod", "Mul", "NonZero", "QuantizeLinear", "ReduceMax", "Reshape", "Shape", "Slice"),
    *("Sigmoid", "Softmax", "Sub", "Transpose", "Unsqueeze"),
}


def read_graph(onnx: bytes) -> Any:
    """Parse a student's model. Raise `ValueError` if it is not one, or if it holds more than plain data."""
    from onnx import AttributeProto, ModelProto

    try:
        model = ModelProto.FromString(onnx)
    except Exception:  # The class of the error belongs to protobuf, which only onnx depends on.
        raise ValueError("The student's model is not an ONNX file.") from None
    graph = model.graph
    if [value.name for value in (*graph.input, *graph.output)] != [*INPUTS, OUTPUT]:
        raise ValueError("The student's model has the wrong inputs or outputs.")
    if any(tensor.data_location or tensor.external_data for tensor in graph.initializer):
        raise ValueError("The student's model refers to an external file.")
    numbers = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT)
    plain = all(
        not node.domain
        and node.op_type in _OPERATORS
        and all(each.type in numbers for each in node.attribute)
        for node in graph.node
    )
    if not plain or model.functions or model.training_info or graph.sparse_initializer:
        raise ValueError("The student's model has an operator that a student does not use.")
    return model


def with_calibration(onnx: bytes, scale: float, offsets: Floats) -> bytes:
    """Return a model whose logits are `scale` times those of `onnx`, plus `offsets`."""
    from onnx import numpy_helper

    model = read_graph(onnx)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    old_scale, old_offsets = (numpy_helper.to_array(tensors[name]) for name in (SCALE, OFFSETS))
    if np.shape(offsets) != old_offsets.shape or not np.isfinite([scale, *offsets]).all():
        raise ValueError(f"A calibration needs a finite scale and {len(old_offsets)} finite offsets.")
    for name, value in ((SCALE, scale * old_scale), (OFFSETS, scale * old_offsets + offsets)):
        tensors[name].CopyFrom(numpy_helper.from_array(np.asarray(value, np.float32), name))
    return model.SerializeToString()


def without_words(onnx: bytes) -> bytes:
    """Return the model with its table of words emptied. That is most of a multilingual one."""
    from onnx import TensorProto

    model = read_graph(onnx)
    looked_up = {node.input[0] for node in model.graph.node if node.op_type == "Gather"}
    for tensor in model.graph.initializer:
        if tensor.name in looked_up and tensor.data_type == TensorProto.INT8:
            tensor.ClearField("raw_data")
    return model.SerializeToString()
