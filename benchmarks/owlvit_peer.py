"""The peer of `objects.py`: OWL-ViT's own image-guided detection, by Transformers.

A class's query is the mean of its shots' query embeddings, which is how the paper uses more shots than one.
"""

import io
from contextlib import contextmanager
from functools import cache

import torch
from PIL import Image
from torchvision.ops import box_convert, nms
from transformers import OwlViTForObjectDetection, OwlViTImageProcessor

from geoshot.model.boxes import REPOSITORY, REVISION

# The default of `post_process_image_guided_detection`.
_MOST_OVERLAP = 0.3
_MOST_OBJECTS = 100


class OneShotDetector:
    def __init__(self):
        self.processor = OwlViTImageProcessor.from_pretrained(REPOSITORY, revision=REVISION)
        self.model = OwlViTForObjectDetection.from_pretrained(REPOSITORY, revision=REVISION, use_kernels=False).eval()
        self.features_of_file = cache(self.features_of_file)  # Every set has the same empty scenes.

    @contextmanager
    def taught(self, shots):
        """Gives a function from a photo to its objects, surest first."""
        with torch.no_grad():
            by_label = {}
            for shot in shots:
                feature_map = self.features(_opened(shot.data).crop(shot.box))
                query, _, _ = self.model.embed_image_query(feature_map.flatten(1, 2), feature_map)
                by_label.setdefault(shot.label, []).append(torch.nn.functional.normalize(query.flatten(), dim=0))
            queries = torch.stack([torch.stack(own).mean(0) for own in by_label.values()])
            yield lambda data: self.detect(data, list(by_label), queries)

    def detect(self, data, labels, queries):
        feature_map = self.features_of_file(data)
        patches = feature_map.flatten(1, 2)
        [logits], _ = self.model.class_predictor(patches, queries[None])
        [centred] = self.model.box_predictor(patches, feature_map)
        boxes = box_convert(centred, "cxcywh", "xyxy").clip(0, 1) * torch.tensor(2 * _opened(data).size)
        best, classes = logits.max(1)
        # Logits and not their sigmoids, which are all 1 for a query from an image.
        return [
            {"box": boxes[row].tolist(), "label": labels[classes[row]], "confidence": best[row].item()}
            for row in nms(boxes, best, _MOST_OVERLAP)[:_MOST_OBJECTS]
        ]

    def features_of_file(self, data):
        return self.features(_opened(data))

    def features(self, picture):
        pixels = self.processor(picture, return_tensors="pt")["pixel_values"]
        return self.model.image_embedder(pixels)[0]


def _opened(data):
    return Image.open(io.BytesIO(data)).convert("RGB")
