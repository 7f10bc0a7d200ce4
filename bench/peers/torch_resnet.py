"""The layers of vg_resnet in PyTorch, under the same names."""

from torch import Tensor, nn

from torch_unet import CHANNELS, CLASSES


def normed_conv(channels: int, out: int, kernel: int, stride: int) -> list[nn.Module]:
    return [nn.Conv3d(channels, out, kernel, stride, kernel // 2, bias=False), nn.BatchNorm3d(out)]


def make_block(channels: int, width: int, stride: int, *, bottleneck: bool) -> tuple[nn.ModuleDict, int]:
    convs = (
        [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        if bottleneck
        else [(width, 3, stride), (width, 3, 1)]
    )
    block, current = nn.ModuleDict(), channels
    for number, (out, kernel, step) in enumerate(convs, 1):
        block[f"conv{number}"], block[f"bn{number}"] = normed_conv(current, out, kernel, step)
        current = out
    if stride > 1 or current != channels:
        block["downsample"] = nn.Sequential(*normed_conv(channels, current, 1, stride))
    return block, current


def make_resnet(width: int, counts: list[int], *, bottleneck: bool) -> nn.ModuleDict:
    model, channels = (
        nn.ModuleDict(dict(zip(("conv1", "bn1"), normed_conv(CHANNELS, width, 7, 2), strict=True))),
        width,
    )
    for stage, count in enumerate(counts):
        model[f"layer{stage + 1}"] = blocks = nn.ModuleList()
        for index in range(count):
            block, channels = make_block(
                channels, width << stage, 2 if stage and not index else 1, bottleneck=bottleneck
            )
            blocks.append(block)
    model["fc"] = nn.Linear(channels, CLASSES)
    return model


def run_resnet(model: nn.ModuleDict, volume: Tensor) -> Tensor:
    volume = nn.functional.max_pool3d(model.bn1(model.conv1(volume)).relu_(), 3, 2, 1)
    for block in (block for name in model if name.startswith("layer") for block in model[name]):
        path = block.bn2(block.conv2(block.bn1(block.conv1(volume)).relu_()))
        if "conv3" in block:
            path = block.bn3(block.conv3(path.relu_()))
        volume = path.add_(block.downsample(volume) if "downsample" in block else volume).relu_()
    return model.fc(volume.mean((2, 3, 4)))
