"""Bounds the memory and the time that a student from elsewhere could take, without running it."""

import math
from typing import Any

import numpy as np

from quadcal.limits import MB
from quadcal.student.graph import INPUTS, read_graph
from quadcal.student.tokens import MAX_ROW_TOKENS, PADDING_STEP, RowTokenizer

_MAX_NODES, _MAX_AXES = 5000, 4
# These limits are for one batch. The values that it computes may take, in all, the base and this many bytes
# for each byte of the file, up to the most. A student of a large encoder, with 16 layers, is within them.
_BASE_BYTES, _GROWTH, _MOST_BYTES = 256 * MB, 40, 4096 * MB
_MAX_VALUE_BYTES = 128 * MB
_MAX_OPERATIONS = 2**37
_PRODUCTS = ("Gemm", "MatMul", "MatMulInteger")


def check_cost(onnx: bytes, tokenizer: bytes, fields: int) -> None:
    """Raise `ValueError` unless every batch that a task with this many fields can bring is affordable."""
    model, tokens = read_graph(onnx), RowTokenizer(tokenizer).field_tokens * fields
    if not 0 < tokens <= MAX_ROW_TOKENS or len(model.graph.node) > _MAX_NODES:
        raise ValueError("its student has too many tokens or operators")
    allowed = min(_BASE_BYTES + _GROWTH * len(onnx), _MOST_BYTES)
    # No size falls as the rows or the tokens grow, so the longest batch and the widest one cost the most.
    for shape in (1, tokens + -tokens % PADDING_STEP), (MAX_ROW_TOKENS // PADDING_STEP, PADDING_STEP):
        sizes, operations = _cost(model, shape)
        if max(sizes, default=0) > _MAX_VALUE_BYTES or sum(sizes) > allowed or operations > _MAX_OPERATIONS:
            raise ValueError("its student would take too much memory or time")


def _cost(model: Any, batch: tuple[int, int]) -> tuple[list[int], int]:
    """Return the bytes of each value that the graph computes for a batch, and its number of operations."""
    from onnx import TensorProto, defs, helper, numpy_helper, shape_inference

    types = dict.fromkeys(INPUTS, helper.make_tensor_type_proto(TensorProto.INT64, batch))
    constants = {}
    for tensor in model.graph.initializer:
        types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if tensor.name in INPUTS or _bytes(types[tensor.name]) != len(tensor.raw_data):
            raise ValueError("a weight of its student claims more than the file holds")
        if math.prod(tensor.dims) <= _MAX_AXES:
            constants[tensor.name] = tensor
    fixed, sizes, operations = set(constants), [], 0
    [opset] = model.opset_import
    for node in model.graph.node:
        [output], first = node.output, _shape(types[node.input[0]])
        if output in types or (node.op_type == "Slice" and (node.input[1] not in fixed or node.input[4:])):
            raise ValueError("its student has an operator that a student does not use")
        if node.op_type == "NonZero":
            types[output] = helper.make_tensor_type_proto(TensorProto.INT64, (len(first), math.prod(first)))
        else:
            schema, inputs = defs.get_schema(node.op_type, opset.version), {n: types[n] for n in node.input}
            known = {name: constants[name] for name in node.input if name in constants}
            types[output] = shape_inference.infer_node_outputs(schema, node, inputs, known)[output]
        if node.op_type == "Shape":
            ends = {each.name: each.i for each in node.attribute}
            constants[output] = numpy_helper.from_array(np.array(first[ends.get("start") : ends.get("end")]))
        sizes.append(_bytes(types[output]))
        inner = max(first[-2:] if node.op_type == "Gemm" else first[-1:]) if node.op_type in _PRODUCTS else 1
        read = 0 if node.op_type == "Gather" else math.prod(first)
        operations += inner * math.prod(_shape(types[output])) + read
    return sizes, operations


def _shape(value: Any) -> list[int]:
    # A size that depends on the data is unknown, and reads as 0.
    shape = [axis.dim_value for axis in value.tensor_type.shape.dim]
    if not value.tensor_type.HasField("shape") or len(shape) > _MAX_AXES or min(shape, default=1) < 1:
        raise ValueError("its student computes a value of unknown size")
    return shape


def _bytes(value: Any) -> int:
    from onnx import helper

    return math.prod(_shape(value)) * helper.tensor_dtype_to_np_dtype(value.tensor_type.elem_type).itemsize
