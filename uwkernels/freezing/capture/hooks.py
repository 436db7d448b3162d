"""A user's forward hooks, which run in every frozen call and never while freezing."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn

from uwkernels.copying import HookCopies, captured_variables
from uwkernels.ops.library import interception

_MONITORS = ("spikingjelly.activation_based.monitor", "snntorch.functional.probe")


@dataclass(eq=False)
class Hook:
    """Takes the place of a hook in the model's copy."""

    live: Callable[..., Any]  # records where the user looks
    isolated: Callable[..., Any]  # records into copies

    def __call__(self, module: nn.Module, *args: Any) -> Any:
        experiment = interception.handler
        return (
            self.live(module, *args)
            if experiment is None
            else experiment.call_hook(self, module, args)
        )

    def footprint(self) -> list[Any]:
        """Changes when the isolated hook records something."""
        held = captured_variables(self.isolated)
        inner = [
            item
            for x in held
            if not isinstance(x, nn.Module)
            for item in getattr(x, "__dict__", {}).values()
        ]
        return [
            list(map(id, x.values() if isinstance(x, dict) else x))
            if isinstance(x, list | dict | set)
            else id(x)
            for x in held + inner
        ]


def wrap_hook(hook: Callable[..., Any], copies: HookCopies) -> Callable[..., Any] | None:
    """What the copy gets for `hook`. A library's monitor stays with the model that it watches."""
    home = getattr(hook, "__module__", None) or ""
    if home in _MONITORS:
        return None
    if home.partition(".")[0] == "torch":  # pruning and the like, which only compute
        return copies.isolated(hook)
    return Hook(copies.live(hook), copies.isolated(hook))


@dataclass(eq=False)
class HookCall:
    """The step that shows a hook what it would have seen, and its module's potentials."""

    hook: Hook
    module: nn.Module

    def __call__(self, args: Any, held: dict[str, Any]) -> None:
        if interception.handler is None:
            view = copy.copy(self.module)
            for table in vars(view).keys() & {"_buffers", "_memories"}:
                vars(view)[table] = dict(vars(view)[table])
            for name, value in held.items():
                setattr(view, name, value)
            self.hook.live(view, *args)
