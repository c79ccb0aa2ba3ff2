"""How each of ATen's ops is spelled in ONNX, or in other ops of ATen."""

from demi._torch.rules import decompositions, elementwise, indexing, layers, reductions, windows
from demi._torch.rules.table import DECOMPOSITIONS, RULES, SPLITS, Context, Rule

__all__ = ["DECOMPOSITIONS", "RULES", "SPLITS", "Context", "Rule"]
__all__ += ["decompositions", "elementwise", "indexing", "layers", "reductions", "windows"]
