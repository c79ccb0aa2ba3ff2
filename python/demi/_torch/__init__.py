"""Trains a PyTorch module, by recording the ATen ops of its forward as an ONNX graph.

PyTorch's own exporters lose what training needs: gradient modes, `padding_idx`, and changes to
buffers. The dispatcher shows all of that, and needs no other package.
"""

from demi._torch.source import ModuleSource

__all__ = ["ModuleSource"]
