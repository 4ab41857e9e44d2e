"""A tiny speaker network: a layer on each frame, then pooling, then a linear layer."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save_model

FIRST_LAYER_WEIGHTS, LAST_LAYER_WEIGHTS = (
    np.random.default_rng(0).standard_normal(shape, np.float32) / 8
    for shape in [(80, 64), (64, 24)]
)


def compute_reference_embedding(frames):
    return (
        np.abs((frames - frames.mean(axis=0)) @ FIRST_LAYER_WEIGHTS).mean(axis=0)
        @ LAST_LAYER_WEIGHTS
    )


def write_onnx_model(path, shape=("batch", "frames", 80), outputs=("y",), **metadata):
    """`framework=None` omits that metadata key."""
    metadata = {"framework": "3d-speaker"} | metadata
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["hidden"]),
        helper.make_node("Abs", ["hidden"], ["active"]),
        helper.make_node("ReduceMean", ["active"], ["pooled"], axes=[1], keepdims=0),
        helper.make_node("MatMul", ["pooled", "last"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [
            numpy_helper.from_array(FIRST_LAYER_WEIGHTS, "first"),
            numpy_helper.from_array(LAST_LAYER_WEIGHTS, "last"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, {key: value for key, value in metadata.items() if value})
    save_model(model, path)
    return path
