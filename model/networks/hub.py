"""Finds the weights of a pretrained network: in the user's folder, in the model hub's cache, or on the hub."""

import logging
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

from geoshot.model import boxes
from geoshot.model.errors import InputError
from geoshot.model.networks import WEIGHTS_FILE, siglip
from geoshot.model.networks.progress import DownloadBar
from geoshot.model.networks.siglip.download import vision_tower_file

# The hub's client prints its warnings itself and also passes them on to our log, which would show each twice.
logging.getLogger("huggingface_hub").handlers.clear()
# Some mirrors ask for a timeout of decades, but connecting fails with one of more than 24 days.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 86_400)

# The commits whose weights were calibrated and measured. Any other repository is read at its newest.
REVISIONS = {
    siglip.REPOSITORY: siglip.REVISION,
    boxes.REPOSITORY: boxes.REVISION,
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "timm/vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k": "7e2c55630205e1266030f18370f4c6ed1a514b52",
    "timm/vit_small_patch16_224.augreg_in21k": "e92009a28e352478c6e975418e05faa03b337559",
    "timm/convnext_tiny.in12k_ft_in1k": "aa096f03029c7f0ec052013f64c819b34f8ad790",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}


def find_weights(name: str, repository: str, weights_dir: Path | None) -> Path:
    """With `weights_dir`, nothing is downloaded."""
    revision = REVISIONS.get(repository, "main")
    address = f"https://huggingface.co/{repository}/resolve/{revision}/{WEIGHTS_FILE}"
    if weights_dir is not None:
        path = weights_dir / name / WEIGHTS_FILE
        if not path.is_file():
            raise InputError(f"{path} is missing. Download it from {address}")
        return path

    try:
        return vision_tower_file() if name == siglip.NAME else _cached_or_downloaded(repository, revision)
    except RemoteEntryNotFoundError as error:
        raise InputError(f"{name} cannot be used, as the model hub has no {WEIGHTS_FILE} in {repository}.") from error
    except Exception as error:  # A bad proxy setting alone can raise ImportError, ValueError or an HTTP error.
        raise InputError(
            f"Cannot download {repository} from the model hub ({_describe(error)}). "
            f"Try again, or save {address} as DIR/{name}/{WEIGHTS_FILE} and pass --weights-dir DIR."
        ) from error


def _cached_or_downloaded(repository: str, revision: str) -> Path:
    """A cached file is used without asking the hub for a newer one."""
    cached = try_to_load_from_cache(repository, WEIGHTS_FILE, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    return Path(hf_hub_download(repository, WEIGHTS_FILE, revision=revision, tqdm_class=DownloadBar))


def _describe(error: BaseException) -> str:
    # Whatever went wrong, the hub's client says that the file is not in its cache, and keeps the cause underneath.
    if isinstance(error, LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
