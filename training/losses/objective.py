"""What stage 1 minimises: the content of a loss file."""

from typing import Any, Self

import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict, Field, model_validator
from torch import Tensor

from geoshot.training.losses.geometric import WcfcType, cosine_softmax, wcfc
from geoshot.training.losses.metric import angular, hmtl, msml, qcl, tcl

METRIC_TERMS = ("hmtl", "msml", "angular", "tcl", "qcl")
# Serving compares directions, so distances are taken on a sphere. On this one, margins of 0 to 5 reach almost to the
# distance between two features at right angles.
RADIUS = 4.0


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class MarginTerm(_Strict):
    magnitude: float = Field(default=0, ge=0)
    margin: float = Field(default=1, ge=0)


class AngleTerm(_Strict):
    magnitude: float = Field(default=0, ge=0)
    angle: float = Field(default=45, gt=0, lt=90, description="In degrees")


class LossSettings(_Strict):
    cosine: float = Field(default=1.0, ge=0, description="Weight of the cosine softmax, Eq. 1")
    wcfc: float = Field(default=1.0, ge=0, description="Weight of WCFC, Eq. 3")
    wcfc_type: WcfcType = Field(default=2, description="1 for Eq. 4, 2 for Eq. 5")
    hmtl: MarginTerm = MarginTerm()
    msml: MarginTerm = MarginTerm()
    angular: AngleTerm = AngleTerm()
    tcl: MarginTerm = MarginTerm()
    qcl: MarginTerm = MarginTerm()
    search: dict[str, Any] = Field(default={}, description="How `search-loss` came to this; training ignores it")

    @model_validator(mode="after")
    def _has_a_term(self) -> Self:
        if not (self.cosine or self.wcfc or self.metric_terms):
            raise ValueError("every term has the weight 0, so nothing would be learnt")
        return self

    @property
    def metric_terms(self) -> list[str]:
        return [name for name in METRIC_TERMS if getattr(self, name).magnitude]

    def terms(self, features: Tensor, weights: Tensor, labels: Tensor, scale: Tensor) -> dict[str, Tensor]:
        """Each weighted term. The class weights serve as the centres of TCL and QCL."""
        terms = {}
        if self.cosine:
            terms["cosine"] = self.cosine * cosine_softmax(features, weights, labels, scale)
        if self.wcfc:
            # Summed over a batch's dozens of classes, it would outweigh Eq. 1 and turn all features the same way.
            terms["wcfc"] = self.wcfc * wcfc(features, weights, labels, self.wcfc_type, mean=True)
        if self.metric_terms:
            points = RADIUS * F.normalize(features, dim=1)
            centres = RADIUS * F.normalize(weights, dim=1)
            losses = {
                "hmtl": lambda: hmtl(points, labels, self.hmtl.margin),
                "msml": lambda: msml(points, labels, self.msml.margin),
                "angular": lambda: angular(points, labels, self.angular.angle),
                "tcl": lambda: tcl(points, labels, centres, self.tcl.margin),
                "qcl": lambda: qcl(points, labels, centres, self.qcl.margin),
            }
            terms |= {name: getattr(self, name).magnitude * losses[name]() for name in self.metric_terms}
        return terms
