"""Stage 2 on cached activations against stage 2 through the whole network. Needs only torch and timm.

usage: PYTHONPATH=typing python benchmarks/training_speed.py [cpu|cuda]

With that path it runs from a checkout in which nothing is installed.
"""

import copy
import sys
import time

import timm
import torch

from geoshot.model.networks.parts import Top
from geoshot.model.networks.vit import VitTop, VitTrunk
from geoshot.training.data.activations import Activations
from geoshot.training.losses.geometric import cosine_softmax
from geoshot.training.stage2.trainer import Examples, Stage2

# What a job runs for five shots.
VIEWS, STEPS = 20, 26


def timed(work, device):
    began = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def main(device):
    # Time does not depend on the weights or the pictures, so both are random.
    whole = timm.create_model("vit_small_patch16_224", num_classes=0).eval().to(device)
    top = Top(VitTop(copy.deepcopy(whole)), 384).to(device)
    trunk = VitTrunk(copy.deepcopy(whole))
    images, labels = torch.randn(VIEWS, 3, 224, 224, device=device), torch.zeros(VIEWS, dtype=torch.long, device=device)
    base_weights = torch.randn(1000, 384, device=device)

    def cached():
        with torch.no_grad():
            activations = Activations(trunk(images).half().cpu().numpy(), VIEWS, device)
        shots = Examples(activations, labels, activations.features(top))
        stage = Stage2(base_weights, 12, shots, anchors=None, partners=torch.arange(1001, device=device))
        stage.fit(copy.deepcopy(top), shots.base_features.mean(0, keepdim=True), STEPS, None)

    def plain():
        whole.requires_grad_(False).blocks[-1].requires_grad_(True)
        optimiser = torch.optim.Adam(whole.blocks[-1].parameters(), 1e-4)
        for _ in range(STEPS):
            optimiser.zero_grad()
            cosine_softmax(whole(images), base_weights, labels, 12).backward()
            optimiser.step()

    quick = min(timed(cached, device) for _ in range(3))
    slow = min(timed(plain, device) for _ in range(3))
    print(f"{STEPS} steps on {VIEWS} views, {device}: cached {quick:.3f} s, through the whole network {slow:.3f} s")


if __name__ == "__main__":
    main(torch.device(sys.argv[1] if len(sys.argv) > 1 else "cpu"))
