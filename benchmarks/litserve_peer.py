"""The peer: LitServe around one of geoshot's networks, written as its documentation suggests.

usage: python benchmarks/litserve_peer.py BACKBONE torch|bf16|onnx WORKERS BATCH PORT DEVICE ONNX_FILE
"""

import io
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import litserve
import timm
import torch
from PIL import Image

from geoshot.model.cores import usable_cores
from geoshot.model.networks.backbones import load_pretrained


def whole_network(backbone):
    """timm's, with 1,000 classes. SigLIP has no classifier of its own, and any weights take the same time."""
    _, model = load_pretrained(backbone, 224)
    if not model.num_classes:
        model.head = torch.nn.Linear(model.num_features, 1000)
    return model.eval()


class Classifier(litserve.LitAPI):
    def __init__(self, backbone, engine, threads, onnx_file, **options):
        super().__init__(**options)
        self.backbone = backbone
        self.engine = engine
        self.threads = threads
        self.onnx_file = onnx_file

    def setup(self, device):
        torch.set_num_threads(self.threads)
        self.model = whole_network(self.backbone).to(device)
        self.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.model))
        if self.engine == "bf16":
            self.model.bfloat16()
        if self.engine == "onnx":
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = self.threads
            provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
            self.session = onnxruntime.InferenceSession(self.onnx_file, options, providers=[provider])

    def decode_request(self, request):
        return self.transform(Image.open(io.BytesIO(request["files"].file.read())).convert("RGB"))

    @torch.inference_mode()
    def predict(self, images):
        batch = images if self.max_batch_size > 1 else images[None]
        if self.engine == "onnx":
            logits = torch.from_numpy(self.session.run(None, {"images": batch.numpy()})[0])
        else:
            logits = self.model(batch.to(self.device, self.model.head.weight.dtype)).float().cpu()
        return logits if self.max_batch_size > 1 else logits[0]

    def encode_response(self, logits):
        probabilities, classes = logits.softmax(0).topk(5)
        return {"classes": classes.tolist(), "probabilities": probabilities.tolist()}


if __name__ == "__main__":
    backbone, engine, workers, batch, port, device, onnx_file = sys.argv[1:]
    if engine == "onnx" and not Path(onnx_file).exists():
        model = whole_network(backbone)
        example = (torch.zeros(2, 3, 224, 224),)
        torch.onnx.export(model, example, onnx_file, dynamo=False, input_names=["images"], dynamic_axes={"images": [0]})
    batching = {"max_batch_size": int(batch), "batch_timeout": 0.005} if int(batch) > 1 else {}
    api = Classifier(backbone, engine, max(1, usable_cores() // int(workers)), onnx_file, **batching)
    server = litserve.LitServer(api, accelerator=device, devices=1, workers_per_device=int(workers), timeout=False)
    server.run(host="127.0.0.1", port=int(port), num_api_servers=1, log_level="warning", generate_client_file=False)
