"""Warnings about a module that may not train as its user expects."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from torch import Tensor, nn

from demi._torch import stage
from demi._torch.tracer import OF_HOOKS, name_module


def _depends_on_mode(module: nn.Module) -> bool:
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return module.p > 0
    return isinstance(module, nn.modules.batchnorm._BatchNorm) or (
        isinstance(module, nn.MultiheadAttention | nn.RNNBase) and module.dropout > 0
    )


def find_doubts(
    root: nn.Module,
    paths: Mapping[nn.Module, str],
    settings: stage.Settings,
    trained: Collection[Tensor],
) -> Iterator[str]:
    active = {module for module in paths if settings[module]["training"]}
    # One layer in eval mode is meant so, and so is a frozen backbone.
    parts = [x for parent in paths if parent in active for x in parent.children() if x._modules]
    for part in [root, *parts]:
        learns = not set(trained).isdisjoint(part.parameters())
        if (
            learns
            and active.isdisjoint(part.modules())
            and any(map(_depends_on_mode, part.modules()))
        ):
            yield (
                f"{name_module(part, paths)} is in eval mode, so it trains with no dropout and "
                "with fixed batch statistics\nnote: from_pretrained leaves a model so; call "
                "train() on it before making the trainer"
            )
    has_hooks = any(module._backward_hooks or module._backward_pre_hooks for module in paths)
    if has_hooks or any(tensor._backward_hooks for tensor in trained):
        yield OF_HOOKS


class Watch:
    """Notices changes to a module, which its trainer does not follow."""

    def __init__(
        self, module: nn.Module, paths: Mapping[nn.Module, str], settings: stage.Settings
    ) -> None:
        self._paths, self._settings = paths, settings
        self._parameters = {name: (x, x.requires_grad) for name, x in module.named_parameters()}
        self.accept_values()

    def accept_values(self) -> None:
        self._versions = self._read_versions()

    def _read_versions(self) -> dict[str, int]:
        pairs = self._parameters.items()
        return {name: 0 if x.is_inference() else x._version for name, (x, _) in pairs}

    def find_changes(self) -> Iterator[str]:
        versions = self._read_versions()
        for name, (tensor, requires_grad) in self._parameters.items():
            if versions[name] != self._versions[name]:
                yield f"the values of '{name}'"
            if tensor.requires_grad != requires_grad:
                yield f"requires_grad of '{name}'"
        for module, attributes in stage.read_settings(self._paths).items():
            for key, former in self._settings[module].items():
                # Users call `eval()` to try the module between steps.
                is_trial = key == "training" and former
                if repr(attributes.get(key)) != repr(former) and not is_trial:
                    name = f"{self._paths[module]}.{key}".lstrip(".")
                    yield f"the attribute '{name}'"
