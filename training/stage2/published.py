"""The paper's settings of stage 2: Table VI's learning rates, and the margins of sections V-A and V-B."""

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
