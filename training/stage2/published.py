"""The paper's settings for each network: Table VI's learning rates, and the margins and WCFC types of section V."""

from geoshot.training.losses.objective import LossSettings
from geoshot.training.optimise import Rates

# The rates of the top and of the class weights, for one shot of each class and for more.
_RATES = {
    "c64f": ((1e-3, 1e-3), (1e-5, 1e-2)),
    "c64f-dropout": ((1e-4, 5e-5), (1e-5, 1e-3)),
    "resnet-s": ((1e-4, 1e-2),) * 2,
    "resnet10": ((1e-5, 1e-3),) * 2,
    "resnet10-dropout": ((1e-5, 1e-3),) * 2,
}
# For a network that the paper did not use.
_OTHER_RATES = ((1e-4, 1e-3),) * 2
_MARGINS = {"c64f": 0.6, "c64f-dropout": 0.6, "resnet-s": 0.6, "resnet10": 0.4, "resnet10-dropout": 0.4}


def published_rates(backbone: str, shots_per_class: float) -> Rates:
    for_one_shot, for_more = _RATES.get(backbone, _OTHER_RATES)
    top, head = for_one_shot if shots_per_class < 2 else for_more
    return Rates(top, head, constant=True)


def published_margin(backbone: str) -> float | None:
    return _MARGINS.get(backbone)


def published_loss(loss: LossSettings, backbone: str) -> LossSettings:
    """Stage 1 of ResNetS uses Eq. 4, unless a loss file says otherwise."""
    if backbone == "resnet-s" and "wcfc_type" not in loss.model_fields_set:
        return loss.model_copy(update={"wcfc_type": 1})
    return loss
