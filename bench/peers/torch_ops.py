"""Times each op beside PyTorch's, in turns in one process. Usage: torch_ops.py LIBRARY [NAME...]

An operand has about a million values, with 1, 3 or 32 channels, and both sides get it in the same layout.
Fusion is off, so that every result is stored. Prints for each op: its name, and PyTorch's time over ours for 1
channel, 3 and 32 planar ones, and 3 and 32 channels-last.
"""

import ctypes
import functools
import os
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parent))
from torch_binding import F32, INT, POINTER, Handle, Shape, Voxgrad

I64 = 5
SHAPES = {1: (2, 1, 64, 96, 80), 3: (2, 3, 48, 64, 56), 32: (2, 32, 24, 28, 24)}
CASES = ((1, False), (3, False), (32, False), (3, True), (32, True))
TURNS = 5
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
Real = ctypes.c_double


class Axes(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int), ("items", ctypes.c_int * 8))


class Scope(ctypes.Structure):
    _fields_ = (("context", POINTER), ("id", INT))


def axes(*items: int) -> Axes:
    return Axes(len(items), (ctypes.c_int * 8)(*items))


def shape(*sizes: int) -> Shape:
    return Shape(len(sizes), (INT * 8)(*sizes))


def options(*words: int) -> ctypes.Array[INT]:
    """A struct of options that starts with these 64-bit words."""
    return (INT * 32)(*words)


def hand_over(vg: Voxgrad, values: Tensor) -> Handle:
    planar = values.contiguous()
    dtype = F32 if values.is_floating_point() else I64
    tensor: Handle = vg.call(
        "from_data", Handle, vg.ctx, dtype, shape(*values.shape), POINTER(planar.data_ptr())
    )
    if not values.is_contiguous():  # a convolution's result is channels-last
        identity = torch.eye(values.shape[1])[..., None, None, None]
        tensor = vg.call("conv3d", Handle, tensor, hand_over(vg, identity), Handle(), None)
    return tensor


# Our function and its arguments, and PyTorch's call.
Op = tuple[str, tuple[object, ...], Callable[[], object]]


def elementwise_ops(vg: Voxgrad, x: Tensor, y: Tensor) -> dict[str, Op]:
    positive, slopes = x.abs() + 1, torch.rand(x.shape[1])
    a, b, p, w = (hand_over(vg, values) for values in (x, y, positive, slopes))
    mask, column = x > 0, slopes[:, None, None, None]
    ops: dict[str, Op] = {}
    for name in ("relu", "silu", "softplus", "mish", "hardsigmoid", "hardswish"):
        ops[name] = name, (a,), functools.partial(getattr(functional, name), x)
    for name in ("sigmoid", "tanh", "neg", "exp", "abs", "sin", "cos", "erf", "floor", "ceil", "round"):
        ops[name] = name, (a,), getattr(x, name)
    for name in ("add", "sub", "mul", "div", "minimum", "maximum", "eq", "lt"):
        ops[name] = name, (a, b), functools.partial(getattr(x, name), y)
    return ops | {
        "log": ("log", (p,), positive.log),
        "sqrt": ("sqrt", (p,), positive.sqrt),
        "square": ("pow", (a, Real(2)), lambda: x**2),
        "pow": ("pow", (p, Real(1.7)), lambda: positive**1.7),
        "mul_scalar": ("mul_scalar", (a, Real(3)), lambda: x * 3),
        "mul_channels": ("mul", (a, hand_over(vg, column)), lambda: x * column),
        "clamp": ("clamp", (a, Real(-1), Real(1)), lambda: x.clamp(-1, 1)),
        "where": ("where", (vg.call("gt", Handle, a, b), a, b), lambda: torch.where(mask, x, y)),
        "leaky_relu": ("leaky_relu", (a, Real(0.01)), lambda: functional.leaky_relu(x)),
        "prelu": ("prelu", (a, w), lambda: functional.prelu(x, slopes)),
        "elu": ("elu", (a, Real(1)), lambda: functional.elu(x)),
        "gelu": ("gelu", (a, None), lambda: functional.gelu(x)),
        "dropout": ("dropout", (a, Real(0.2), True), lambda: functional.dropout(x, 0.2)),
        "dropout3d": ("dropout3d", (a, Real(0.2), True), lambda: functional.dropout3d(x, 0.2)),
        "mse_loss": ("mse_loss", (a, b, None), lambda: functional.mse_loss(x, y)),
        "l1_loss": ("l1_loss", (a, b, None), lambda: functional.l1_loss(x, y)),
        "logistic_loss": (
            "binary_cross_entropy_with_logits",
            (a, b, None),
            lambda: functional.binary_cross_entropy_with_logits(x, y),
        ),
    }


def summing_ops(vg: Voxgrad, x: Tensor) -> dict[str, Op]:
    channels, groups = x.shape[1], max(1, x.shape[1] // 4)
    weight, labels = torch.rand(channels) + 1, torch.randint(channels, x[:, 0].shape)
    a, w, none = hand_over(vg, x), hand_over(vg, weight), Handle()
    return {
        "sum": ("sum", (a,), x.sum),
        "sum_channels": ("sum_axes", (a, axes(1), True), lambda: x.sum(1, keepdim=True)),
        "mean_positions": ("mean_axes", (a, axes(2, 3, 4), True), lambda: x.mean((2, 3, 4), keepdim=True)),
        "amax_channels": ("amax", (a, axes(1), True), lambda: x.amax(1, keepdim=True)),
        "var_positions": ("var", (a, axes(2, 3, 4), INT(1), True), lambda: x.var((2, 3, 4), keepdim=True)),
        "argmax": ("argmax", (a, axes(1), True), lambda: x.max(1, keepdim=True)),
        "softmax": ("softmax", (a, 1), lambda: x.softmax(1)),
        "log_softmax": ("log_softmax", (a, 1), lambda: x.log_softmax(1)),
        "softmax_along_w": ("softmax", (a, 4), lambda: x.softmax(4)),
        "cross_entropy": (
            "cross_entropy",
            (a, hand_over(vg, labels), None),
            lambda: functional.cross_entropy(x, labels),
        ),
        "instance_norm": (
            "instance_norm",
            (a, w, w, None),
            lambda: functional.instance_norm(x, weight=weight, bias=weight),
        ),
        "group_norm": (
            "group_norm",
            (a, INT(groups), w, w, None),
            lambda: functional.group_norm(x, groups, weight, weight),
        ),
        "batch_norm": (
            "batch_norm",
            (a, none, none, w, w, None),
            lambda: functional.batch_norm(x, None, None, weight, weight, training=True),
        ),
        "layer_norm": (
            "layer_norm",
            (a, shape(x.shape[4]), none, none, None),
            lambda: functional.layer_norm(x, x.shape[4:]),
        ),
    }


def moving_ops(vg: Voxgrad, x: Tensor) -> dict[str, Op]:
    a, doubled, pads = hand_over(vg, x), [2 * size for size in x.shape[2:]], (INT * 6)(*[1] * 6)
    order, grid = torch.randperm(x.shape[2]), torch.rand(2, 16, 16, 16, 3) * 2 - 1
    return {
        "max_pool": ("max_pool3d", (a, options(2, 2, 2)), lambda: functional.max_pool3d(x, 2)),
        "max_pool_3": (
            "max_pool3d",
            (a, options(3, 3, 3, 2, 2, 2, 1, 1, 1)),
            lambda: functional.max_pool3d(x, 3, 2, 1),
        ),
        "avg_pool": ("avg_pool3d", (a, options(2, 2, 2)), lambda: functional.avg_pool3d(x, 2)),
        "adaptive_pool": (
            "adaptive_avg_pool3d",
            (a, shape(3, 3, 3)),
            lambda: functional.adaptive_avg_pool3d(x, 3),
        ),
        "nearest": ("interpolate", (a, options(*doubled)), lambda: functional.interpolate(x, doubled)),
        "trilinear": (
            "interpolate",
            (a, options(*doubled, 0, 0, 0, 1)),
            lambda: functional.interpolate(x, doubled, mode="trilinear"),
        ),
        "grid_sample": (
            "grid_sample",
            (a, hand_over(vg, grid), None),
            lambda: functional.grid_sample(x, grid, align_corners=False),
        ),
        "cat": ("cat", (vg.ctx, (Handle * 2)(a, a), INT(2), 1), lambda: torch.cat((x, x), 1)),
        "slice": ("slice", (a, 4, INT(1), INT(-1), INT(1)), lambda: x[..., 1:-1].clone()),
        "flip_d": ("flip", (a, axes(2)), lambda: x.flip(2)),
        "flip_w": ("flip", (a, axes(4)), lambda: x.flip(4)),
        "roll": ("roll", (a, 4, INT(3)), lambda: x.roll(3, 4)),
        "transpose": (
            "permute",
            (a, axes(0, 1, 2, 4, 3)),
            lambda: torch.empty_like(x.transpose(3, 4), memory_format=layout_of(x)).copy_(x.transpose(3, 4)),
        ),
        "pad": ("pad", (a, pads, 6, None), lambda: functional.pad(x, [1] * 6)),
        "reflect": ("pad", (a, pads, 6, options(1)), lambda: functional.pad(x, [1] * 6, "reflect")),
        "index_select": ("index_select", (a, 2, hand_over(vg, order)), lambda: x.index_select(2, order)),
    }


def layout_of(x: Tensor) -> torch.memory_format:
    return torch.contiguous_format if x.is_contiguous() else torch.channels_last_3d


def speed_up(vg: Voxgrad, op: Op) -> float:
    name, arguments, theirs = op
    vg.call("release", None, vg.call(name, Handle, *arguments))  # this way checks for errors
    function, release = vg.library[f"vg_{name}"], vg.library.vg_release
    function.restype = Handle

    def ours() -> None:
        release(function(*arguments))

    turns = [[timeit.timeit(run, number=1) for run in (theirs, theirs, ours, ours)] for _ in range(TURNS)]
    return min(turn[1] for turn in turns) / min(turn[3] for turn in turns)


def main() -> None:
    # Or PyTorch's results would come as fresh pages from the system, which takes longer than most ops.
    for setting in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(setting, 1 << 30)
    os.environ["VOXGRAD_FUSION"] = "0"
    vg = Voxgrad(sys.argv[1])
    torch.set_num_threads(vg.call("thread_count", ctypes.c_int, vg.ctx))
    rows: dict[str, list[float]] = {}
    for channels, is_last in CASES:
        layout = torch.channels_last_3d if is_last else torch.contiguous_format
        x, y = (torch.randn(SHAPES[channels]).contiguous(memory_format=layout) for _ in range(2))
        scope = vg.call("scope_begin", Scope, vg.ctx)
        for name, op in (elementwise_ops(vg, x, y) | summing_ops(vg, x) | moving_ops(vg, x)).items():
            if name in sys.argv[2:] or not sys.argv[2:]:
                rows.setdefault(name, []).append(speed_up(vg, op))
        vg.call("scope_end", None, scope)
    for name, ratios in rows.items():
        print(name, *(f"{ratio:.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
