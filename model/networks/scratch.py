"""The few-shot papers' own networks, which are trained from scratch. None has a ReLU after its last layer."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

_LEAK = 0.1
_WIDE_LAYER = 1024
# C64F's features are its whole last map, and grow with the square of the image.
LARGEST_C64F_IMAGE = 128


class BlockTop(nn.Module):
    """The last block and the layers after it: activations [N, C, H, W] to features [N, D]."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, activations: Tensor, explain: bool = False) -> tuple[Tensor, Tensor | None]:
        """The map is how strongly each place responds, since a flattened map has no features for one place."""
        places = activations.square().mean(1)[..., None] if explain else None
        return self.layers(activations), places


@dataclass(frozen=True)
class Parts:
    trunk: nn.Sequential
    top: BlockTop
    width: int


class _Residual(nn.Module):
    def __init__(self, body: list[nn.Module], skip: list[nn.Module], *after: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        self.skip = nn.Sequential(*skip)
        self.after = nn.Sequential(*after)

    def forward(self, maps: Tensor) -> Tensor:
        result: Tensor = self.after(self.body(maps) + self.skip(maps))
        return result


def _conv(source: int, target: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(source, target, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(target)]


def _pooled() -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten()]


def _block_of_three(source: int, target: int, last: bool = False) -> nn.Module:
    body = [*_conv(source, target), nn.LeakyReLU(_LEAK), *_conv(target, target), nn.LeakyReLU(_LEAK)]
    after = nn.Identity() if last else nn.LeakyReLU(_LEAK)
    return _Residual([*body, *_conv(target, target)], _conv(source, target, 1), nn.MaxPool2d(2), after)


def _block_of_two(source: int, target: int, last: bool = False) -> nn.Module:
    stride = target // source
    body = [*_conv(source, target, 3, stride), nn.ReLU(), *_conv(target, target)]
    skip = _conv(source, target, 1, stride) if stride > 1 else []
    return _Residual(body, skip, nn.Identity() if last else nn.ReLU())


def _c64f(size: int) -> Parts:
    # The ReLU gives the same after the pool as before it, for a quarter of the work.
    blocks = (nn.Sequential(*_conv(source, 64), nn.MaxPool2d(2), nn.ReLU()) for source in (3, 64, 64))
    trunk = nn.Sequential(*blocks)
    top = BlockTop(*_conv(64, 64), nn.MaxPool2d(2), nn.Flatten())
    return Parts(trunk, top, 64 * (size // 16) ** 2)


def _resnet_s(size: int) -> Parts:
    stages = (_block_of_three(*widths) for widths in pairwise((64, 64, 96, 128)))
    hidden = [nn.Linear(256, 384, bias=False), nn.BatchNorm1d(384), nn.ReLU(), nn.Dropout(0.1)]
    output = [nn.Linear(384, 512, bias=False), nn.BatchNorm1d(512), nn.Dropout(0.1)]
    top = BlockTop(_block_of_three(128, 256), *_pooled(), *hidden, *output)
    return Parts(nn.Sequential(*_conv(3, 64), nn.LeakyReLU(_LEAK), *stages), top, 512)


def _resnet10(size: int) -> Parts:
    stem = [*_conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1), nn.ReLU()]
    stages = (_block_of_two(*widths) for widths in pairwise((64, 64, 128, 256)))
    return Parts(nn.Sequential(*stem, *stages), BlockTop(_block_of_two(256, 512, last=True), *_pooled()), 512)


def _resnet12(size: int) -> Parts:
    stages = (_block_of_three(*widths) for widths in pairwise((3, 64, 128, 256)))
    return Parts(nn.Sequential(*stages), BlockTop(_block_of_three(256, 512, last=True), *_pooled()), 512)


def _with_dropout(parts: Parts, rate: float) -> Parts:
    top = BlockTop(*parts.top.layers, nn.Linear(parts.width, _WIDE_LAYER), nn.Dropout(rate))
    return Parts(parts.trunk, top, _WIDE_LAYER)


@dataclass(frozen=True)
class Architecture:
    """`image_size` is the paper's."""

    build: Callable[[int], Parts]
    image_size: int = 84


ARCHITECTURES = {
    "c64f": Architecture(_c64f),
    "c64f-dropout": Architecture(lambda size: _with_dropout(_c64f(size), 0.5)),
    "resnet-s": Architecture(_resnet_s),
    "resnet10": Architecture(_resnet10, 224),
    "resnet10-dropout": Architecture(lambda size: _with_dropout(_resnet10(size), 0.2), 224),
    "resnet12": Architecture(_resnet12),
}
