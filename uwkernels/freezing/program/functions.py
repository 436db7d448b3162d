"""PyTorch's functions that a program can name, and so that a file can hold.

Each only computes: none reads a file, imports a module, calls back into Python or depends on
strides. Their names are part of the file format, so add to them and never take one away.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Kind = Literal["elementwise", "same shape", "view", "random", "waits", "other"]

_NAMES: dict[Kind, str] = {
    # These broadcast their arguments.
    "elementwise": """
        add sub rsub mul div truediv true_divide floordiv floor_divide mod remainder fmod pow neg
        abs sign exp exp2 expm1 log log1p log2 sqrt rsqrt reciprocal square sin cos tan atan atan2
        tanh erf sigmoid relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign
        hardtanh hardsigmoid hardswish logsigmoid threshold clamp clip clamp_min clamp_max round
        floor ceil trunc frac maximum minimum where masked_fill lerp addcmul addcdiv heaviside
        nan_to_num ge gt le lt eq ne greater greater_equal less less_equal isnan isinf isfinite
        logical_and logical_or logical_xor logical_not and or xor invert lshift rshift
        bitwise_and bitwise_or bitwise_xor bitwise_not
    """,
    # These give a new tensor with the shape of their first argument.
    "same shape": """
        batch_norm layer_norm group_norm instance_norm rms_norm normalize softmax log_softmax
        cumsum cumprod prelu flip roll tril triu clone zeros_like ones_like full_like empty_like
        scatter scatter_add index_add index_fill zero fill copy
    """,
    # These may give a view of their first argument.
    "view": """
        view reshape flatten unflatten squeeze unsqueeze permute transpose t swapaxes swapdims
        movedim moveaxis expand broadcast_to contiguous to getitem select narrow chunk split
        split_with_sizes tensor_split unbind diagonal unfold meshgrid broadcast_tensors
    """,
    "random": """
        rand randn randint randperm rand_like randn_like randint_like bernoulli normal uniform
        exponential poisson multinomial gumbel_softmax dropout dropout1d dropout2d dropout3d
        alpha_dropout
    """,
    # On a GPU these make the host wait.
    "waits": """
        nonzero masked_select unique repeat_interleave one_hot tensor as_tensor bincount cpu
    """,
    "other": """
        conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d linear matmul mm
        bmm addmm baddbmm einsum outer tensordot embedding scaled_dot_product_attention
        multi_head_attention_forward lstm gru lstm_cell gru_cell
        max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d
        adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d
        interpolate pad pixel_shuffle pixel_unshuffle fold grid_sample glu
        cat concat concatenate stack hstack vstack repeat tile setitem index_select gather
        sum mean prod var std var_mean norm logsumexp max min amax amin argmax argmin any all
        count_nonzero topk sort argsort diff zeros ones full empty arange linspace eye
    """,
}
_SYNONYMS = {
    **dict.fromkeys(("truediv", "true_divide"), "div"),
    **dict.fromkeys(("concat", "concatenate"), "cat"),
    **dict.fromkeys(("swapaxes", "swapdims"), "transpose"),
    "moveaxis": "movedim",
    "clip": "clamp",
    "broadcast_to": "expand",
    "split_with_sizes": "split",
}


class Function(NamedTuple):
    call: Callable[..., Any]
    name: str  # the same for all its spellings; reflected operators begin with "r"
    kind: Kind
    out_of_place: str | None = None  # for one that writes into its first argument


def _spellings(name: str, kind: Kind) -> dict[str, Function]:
    common = _SYNONYMS.get(name, name)
    reflected = common if common in ("add", "mul", "and", "or", "xor") else f"r{common}"
    forms = [
        (name, common, None),
        (f"__{name}__", common, None),
        (f"__r{name}__", reflected, None),
        (f"{name}_", common, name),
        (f"__i{name}__", common, f"__{name}__"),
    ]
    return {
        f"{label}.{spelling}": Function(
            getattr(space, spelling),
            meaning,
            kind,
            f"{label}.{twin}" if twin and twin in members else None,
        )
        for label, space, members in _SPACES
        for spelling, meaning, twin in forms
        if spelling in members and callable(getattr(space, spelling))
    }


_SPACES = [
    ("torch", torch, vars(torch).keys()),
    ("Tensor", Tensor, set(dir(Tensor))),
    ("F", F, vars(F).keys()),
]
FUNCTIONS: dict[str, Function] = {
    op: function
    for kind, names in _NAMES.items()
    for name in names.split()
    for op, function in _spellings(name, kind).items()
}
OP_OF: dict[Any, str] = {function.call: op for op, function in reversed(FUNCTIONS.items())}


def kind_of(op: str) -> Kind | None:
    function = FUNCTIONS.get(op)
    return None if function is None else function.kind
