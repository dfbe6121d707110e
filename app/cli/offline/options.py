"""The options that train, evaluate and search-loss share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Method = Annotated[Literal["calibrated", "published"], Option(help="published is the paper's method, unchanged.")]
Flip = Annotated[
    bool | None,
    Option("--flip/--no-flip", help="Train on mirror images too.  [default: unless a mirror image is another class]"),
]
CacheDir = Annotated[Path | None, Option(help="Keep trunk activations here, to make later runs quick.")]
Backbone = Annotated[
    str | None,
    Option(
        help="Pretrained: siglip2-b, vit-s, vit-s-21k, dinov2-s, dinov2-b, convnext-t, resnet50, resnet18 or a timm "
        "name. From scratch: c64f, c64f-dropout, resnet-s, resnet10, resnet10-dropout or resnet12.  "
        "[default: siglip2-b or vit-s, whichever suits the images]",
        metavar="NAME",
    ),
]
ImageSize = Annotated[int | None, Option(min=28, max=1024, help="[default: 224, or 84 for the small networks]")]
LearningRate = Annotated[float | None, Option(min=0, help="[default: chosen on held-out classes]")]
Seed = Annotated[int, Option(min=0)]
Folder = Annotated[
    Path, Argument(help="One sub-folder of images for each class, or any folder or zip that import takes.", exists=True)
]
