"""A module with a hook must be seen to run, so nothing may fuse it away."""

from torch import nn


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def is_watched(module: nn.Module) -> bool:
    """Whether it has a hook, forward or backward."""
    return has_hooks(module) or bool(module._backward_hooks or module._backward_pre_hooks)


def runs_as(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling it does just what `kind.forward` does."""
    is_own = type(module).forward is kind.forward and "forward" not in vars(module)
    return is_own and type(module).__call__ is kind.__call__ and not is_watched(module)
