"""Writes a student as an ONNX graph of standard operators.

The graph does less work than a traced one would. It drops the padding everywhere but in attention, and its
last layer computes only the first token, which is all that the head reads. The layers multiply integers,
with a scale for each token and each output, so the rounding of one row never depends on another.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from quadcal.backends.torch.student import Layer, Student
from quadcal.student.graph import INPUTS, LOGITS, OFFSETS, OUTPUT, SCALE, STATES, read_graph

_OPSET, _IR_VERSION = 20, 9
_MASKED = 1e30
# Weights use 7 of their 8 bits, because x86 CPUs without VNNI would overflow on a sum of two larger products.
_WEIGHT_LEVELS, _TOKEN_LEVELS = 63, 127
_ZERO = np.array(128, np.uint8)


def to_onnx(student: Student) -> bytes:
    """Return the model file of a student that is on the CPU."""
    return _Writer(student).model().SerializeToString()


@torch.no_grad()
def restore(student: Student, onnx: bytes, columns: Sequence[int | None]) -> bool:
    """Give a student the weights in an earlier one's file, and return False if that has another graph.

    `columns` has each label's place among the earlier labels. One that has none starts afresh.
    """
    writer, earlier = _Writer(student), read_graph(onnx).graph
    if list(writer.model().graph.node) != list(earlier.node):
        return False
    tensors = {tensor.name: tensor for tensor in earlier.initializer}

    def read(name: str) -> Tensor:
        return torch.tensor(numpy_helper.to_array(tensors[name]))

    for parameter, names, factor in writer.trained:
        value = math.prod(map(read, names), start=torch.ones(())) / factor
        if parameter is student.head.weight or parameter is student.head.bias:
            known = [(new, old) for new, old in enumerate(columns) if old is not None and old < len(value)]
            for new, old in known:
                parameter[new] = value[old]
        else:
            parameter.copy_(value.T if value.ndim == 2 else value)
    return True


class _Writer:
    """Collects the nodes and the weights of a graph. Each method returns the name of its result."""

    def __init__(self, student: Student) -> None:
        self._student = student
        self._nodes: list[Any] = []
        self._weights: list[Any] = []
        # Each trained parameter is the product of the named weights, divided by the factor.
        self.trained: list[tuple[Tensor, list[str], float]] = []
        self._rounded: dict[str, tuple[str, str]] = {}
        config = student.encoder.config
        self._width, self._heads = config.hidden_size, config.num_attention_heads
        mask = INPUTS[1]
        flat = self._reshape(mask, -1)
        # These indices select the real tokens from the padded ones, and the other way round.
        self._real = self._reshape(self._op("NonZero", flat), -1)
        places = self._op("Sub", self._op("CumSum", flat, np.array(0)), np.array(1))
        self._places = self._op("Reshape", places, self._op("Shape", mask))
        self._length = self._op("Shape", mask, start=1)

    def model(self) -> Any:
        student, layers = self._student, self._student.layers()
        bias, x = self._attention_bias(), self._embed()
        for depth, layer in enumerate(layers):
            # Earlier states know too little to flag off-topic texts, and later ones only the labels.
            if depth == len(layers) // 2:
                x = self._named(STATES)
            x = self._layer(layer, x, bias, first_only=depth == len(layers) - 1)
        labels = student.head.out_features
        logits = self._op(
            "Gemm", x, *map(self._parameter, (student.head.weight, student.head.bias)), transB=1
        )
        scaled = self._op("Mul", logits, self._constant(np.ones((), np.float32), SCALE))
        self._op("Add", scaled, self._constant(np.zeros(labels, np.float32), OFFSETS))
        self._op("Sigmoid" if student.independent else "Softmax", self._named(LOGITS))
        inputs = [helper.make_tensor_value_info(n, TensorProto.INT64, ["rows", "tokens"]) for n in INPUTS]
        output = helper.make_tensor_value_info(self._named(OUTPUT), TensorProto.FLOAT, ["rows", labels])
        graph = helper.make_graph(self._nodes, "student", inputs, [output], self._weights)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
        )

    def _attention_bias(self) -> str:
        """Return what is added to the attention scores, which hides the padding."""
        mask = self._op("Cast", self._op("Unsqueeze", INPUTS[1], np.array([1, 2])), to=TensorProto.FLOAT)
        bias = self._op("Mul", self._op("Sub", mask, np.array(1, np.float32)), np.array(_MASKED, np.float32))
        if (relative := self._student.attention_bias()) is None:
            return bias
        table = self._op("Cast", relative.half(), to=TensorProto.FLOAT)
        for axis in (2, 3):
            table = self._op("Slice", table, np.array([0]), self._length, np.array([axis]))
        return self._op("Add", bias, table)

    def _embed(self) -> str:
        student = self._student
        ids = self._op("Gather", self._reshape(INPUTS[0], -1), self._real)
        rounded = self._op("Cast", self._op("Gather", student.words, ids), to=TensorProto.FLOAT)
        words = self._op("Mul", rounded, self._op("Gather", student.word_scales, ids))
        positions = self._op("Gather", student.positions(), self._op("Mod", self._real, self._length))
        return self._add_and_norm(student.encoder.embeddings.LayerNorm, words, positions)

    def _layer(self, layer: Layer, x: str, bias: str, first_only: bool) -> str:
        size = self._width // self._heads

        def by_head(tokens: str, places: str, *order: int) -> str:
            split = self._op("Gather", self._reshape(tokens, -1, self._heads, size), places)
            return self._op("Transpose", split, perm=order)

        keys = by_head(self._linear(layer.key, x), self._places, 0, 2, 3, 1)
        values = by_head(self._linear(layer.value, x), self._places, 0, 2, 1, 3)
        if first_only:
            x = self._op("Gather", x, self._op("Gather", self._places, np.array(0), axis=1))
            bias = self._op("Gather", bias, np.array([0]), axis=2)
            queries = self._reshape(self._linear(layer.query, x, size**-0.5), -1, self._heads, 1, size)
        else:
            queries = by_head(self._linear(layer.query, x, size**-0.5), self._places, 0, 2, 1, 3)
        weights = self._op("Softmax", self._op("Add", self._op("MatMul", queries, keys), bias))
        mixed = self._op("Transpose", self._op("MatMul", weights, values), perm=(0, 2, 1, 3))
        mixed = self._reshape(mixed, -1, self._width)
        if not first_only:
            mixed = self._op("Gather", mixed, self._real)
        x = self._add_and_norm(layer.first_norm, self._linear(layer.mix, mixed), x)
        wide = self._op("Gelu", self._linear(layer.widen, x))
        return self._add_and_norm(layer.second_norm, self._linear(layer.narrow, wide), x)

    def _linear(self, linear: nn.Linear, x: str, factor: float = 1.0) -> str:
        tokens, token_scales = self._round(x)
        weight = linear.weight.T
        scales = weight.abs().amax(dim=0).clamp(min=1e-12) / _WEIGHT_LEVELS
        integers, factors = self._constant((weight / scales).round().char()), self._constant(scales * factor)
        self.trained.append((linear.weight, [integers, factors], factor))
        product = self._op("MatMulInteger", tokens, integers, _ZERO)
        scaled = self._op("Mul", self._op("Cast", product, to=TensorProto.FLOAT), factors)
        return self._op("Add", self._op("Mul", scaled, token_scales), self._parameter(linear.bias, factor))

    def _round(self, x: str) -> tuple[str, str]:
        """Return the tokens' states in 8 bits, and each token's scale."""
        if x not in self._rounded:
            largest = self._op("ReduceMax", self._op("Abs", x), np.array([1]))
            nonzero = self._op("Add", largest, np.array(1e-12, np.float32))
            scales = self._op("Div", nonzero, np.array(_TOKEN_LEVELS, np.float32))
            tokens = self._op("QuantizeLinear", self._op("Div", x, scales), np.ones((), np.float32), _ZERO)
            self._rounded[x] = tokens, scales
        return self._rounded[x]

    def _add_and_norm(self, norm: nn.LayerNorm, x: str, other: str) -> str:
        total = self._op("Add", x, other)
        weights = map(self._parameter, (norm.weight, norm.bias))
        return self._op("LayerNormalization", total, *weights, epsilon=norm.eps)

    def _parameter(self, value: Tensor, factor: float = 1.0) -> str:
        self.trained.append((value, [name := self._constant(value * factor)], factor))
        return name

    def _reshape(self, x: str, *shape: int) -> str:
        return self._op("Reshape", x, np.array(shape))

    def _op(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _named(self, name: str) -> str:
        """Rename the result of the latest node."""
        self._nodes[-1].output[0] = name
        return name

    def _constant(self, value: Any, name: str | None = None) -> str:
        array = value.detach().numpy() if isinstance(value, Tensor) else value
        self._weights.append(numpy_helper.from_array(array, name or f"weight_{len(self._weights)}"))
        return self._weights[-1].name
