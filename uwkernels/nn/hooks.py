"""A module with a hook must be seen to run, so nothing may fuse it away."""

from torch import nn


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def is_watched(module: nn.Module) -> bool:
    """Whether it has a hook, forward or backward."""
    return has_hooks(module) or bool(module._backward_hooks or module._backward_pre_hooks)
