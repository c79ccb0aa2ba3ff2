"""`demi optimize`, with no data, on what PyTorch's exporters write for well-known networks."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from converted import (
    MAX_ERROR,
    PRODUCTS,
    assert_same_interface,
    full_products,
    load_session,
    nodes_of,
    worst_error,
)
from onnx import numpy_helper
from torch import nn

ENCODER = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER |= {"intermediate_size": 128}


class FirstOutput(nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def text(model, **more):
    mask = (torch.arange(11) < torch.tensor([[11], [4]])).long()
    inputs = {"input_ids": torch.randint(3, 300, (2, 11)), "attention_mask": mask} | more
    return FirstOutput(model, list(inputs)), inputs


def vision(model):
    return FirstOutput(model, ["pixel_values"]), {"pixel_values": torch.randn(2, 3, 32, 32)}


def bert():
    return text(transformers.BertModel(transformers.BertConfig(vocab_size=300, **ENCODER)))


def llama():
    config = transformers.LlamaConfig(
        vocab_size=300, num_key_value_heads=2, use_cache=False, **ENCODER
    )
    return text(transformers.LlamaForCausalLM(config))


def t5():
    config = transformers.T5Config(
        vocab_size=300, d_model=64, d_kv=16, d_ff=128, num_layers=2, num_heads=4, use_cache=False
    )
    # The dynamo exporter fails on T5's default attention.
    model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager")
    return text(model, decoder_input_ids=torch.randint(3, 300, (2, 5)))


def vit():
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=10, **ENCODER)
    return vision(transformers.ViTForImageClassification(config))


def resnet():
    config = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[32, 64], depths=[2, 2], num_labels=10
    )
    return vision(transformers.ResNetForImageClassification(config))


class Dlrm(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(200, 16) for _ in range(4))
        self.bottom = nn.Sequential(nn.Linear(13, 64), nn.ReLU(), nn.Linear(64, 16), nn.ReLU())
        self.top = nn.Sequential(nn.Linear(16 + 10, 64), nn.ReLU(), nn.Linear(64, 1), nn.Sigmoid())
        self.rows, self.columns = torch.tril_indices(5, 5, -1).tolist()

    def forward(self, dense, sparse):
        features = [self.bottom(dense), *(t(sparse[:, i]) for i, t in enumerate(self.tables))]
        stacked = torch.stack(features, 1)
        pairs = (stacked @ stacked.transpose(1, 2))[:, self.rows, self.columns]
        return self.top(torch.cat([features[0], pairs], 1))


def dlrm():
    return Dlrm(), {"dense": torch.randn(9, 13), "sparse": torch.randint(200, (9, 4))}


def weight_bytes(model):
    tensors = [*model.graph.initializer]
    tensors += [a.t for node in nodes_of(model) for a in node.attribute if a.HasField("t")]
    return sum(numpy_helper.to_array(tensor).nbytes for tensor in tensors)


def count(model, *ops):
    return sum(node.op_type in ops for node in nodes_of(model))


@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
@pytest.mark.parametrize("network", [bert, llama, t5, vit, resnet, dlrm])
def test_an_export_goes_half_with_few_casts(demi, tmp_path, network, exporter):
    torch.manual_seed(0)
    module, inputs = network()
    torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        tmp_path / "model.onnx",
        input_names=list(inputs),
        output_names=["output"],
        dynamo=exporter == "dynamo",
        verbose=False,
    )
    demi("optimize", "model.onnx", "-o", "half.onnx")

    onnx.checker.check_model(tmp_path / "half.onnx", full_check=True)
    source, model = (onnx.load(tmp_path / name) for name in ("model.onnx", "half.onnx"))
    assert_same_interface(model, source)
    load_session(model)
    # Llama takes its rotary angles as a product.
    assert len(full_products(model)) <= (network is llama)
    tables = sum(isinstance(layer, nn.Embedding) for layer in module.modules())
    assert count(model, "Cast") - count(source, "Cast") <= count(source, *PRODUCTS) + tables
    assert weight_bytes(model) <= 0.65 * weight_bytes(source)

    feeds = {name: tensor.numpy() for name, tensor in inputs.items()}
    expected = np.asarray(module(*inputs.values()).detach())
    assert worst_error(model, feeds, {"output": expected}) < MAX_ERROR
