"""The bodies of the Open Inference Protocol: JSON, which binary tensors may follow."""

import asyncio
import math
import re
import struct
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct, field
from starlette.requests import Request
from starlette.responses import Response

from geoshot.app.http.bodies.json_images import StringLengthGuard, base64_uploads, parse_json
from geoshot.app.http.bodies.spool import Part, Spool
from geoshot.app.http.bodies.streams import unpacked
from geoshot.app.http.errors import HttpError
from geoshot.app.settings import Settings
from geoshot.app.uploads import ImageLimits, Upload
from geoshot.model.errors import InputError
from geoshot.model.scoring.rule import Stream

INPUTS = {"image": "BYTES"}
OUTPUTS = {"label": "BYTES", "confidence": "FP32"}

_JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
# In a binary BYTES tensor, this comes before each element.
_ELEMENT_LENGTH = struct.Struct("<I")
_EXPECTED = 'an inference request whose one input is "image", a BYTES tensor of image files'


class _InputOptions(Struct, forbid_unknown_fields=True):
    """Unknown options are refused, since one such as shared memory would change what the request means."""

    binary_data_size: Annotated[int, Meta(ge=0, lt=2**62)] | None = None
    content_type: str = ""


class _Input(Struct):
    name: Literal["image"]
    datatype: Literal["BYTES"]
    shape: Annotated[list[Annotated[int, Meta(ge=1, lt=2**62)]], Meta(max_length=2)]
    data: list[Raw] | None = None
    parameters: _InputOptions = field(default_factory=_InputOptions)


class _OutputOptions(Struct, forbid_unknown_fields=True):
    binary_data: bool | None = None


class _Output(Struct):
    name: Literal["label", "confidence"]
    parameters: _OutputOptions = field(default_factory=_OutputOptions)


class _Options(Struct):
    binary_data_output: bool = False
    stream: Stream = "both"
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None


class Inference(Struct):
    inputs: tuple[_Input]
    outputs: Annotated[list[_Output], Meta(max_length=len(OUTPUTS))] = []
    id: Annotated[str, Meta(max_length=1000)] | None = None
    parameters: _Options = field(default_factory=_Options)


class _Reader:
    """Hands out a body's chunks in pieces of the sizes asked for."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = memoryview(b"")

    async def has_more(self) -> bool:
        while not self._unread:
            chunk = await anext(self._chunks, None)
            if chunk is None:
                return False
            self._unread = memoryview(chunk)
        return True

    async def copy(self, size: int, write: Callable[[bytes], object], subject: str) -> None:
        while size:
            if not await self.has_more():
                raise HttpError(400, f"The body ends in the middle of {subject}.")
            piece = self._take(size)
            write(piece)
            size -= len(piece)

    async def copy_rest(self, write: Callable[[bytes], object]) -> None:
        while await self.has_more():
            write(self._take(len(self._unread)))

    def _take(self, most: int) -> bytes:
        piece = bytes(self._unread[:most])
        self._unread = self._unread[most:]
        return piece


@asynccontextmanager
async def inference_of(request: Request, settings: Settings) -> AsyncIterator[tuple[Inference, list[Upload]]]:
    """Each limit is checked as soon as the body declares a size, before the bytes that it announces."""
    limits = ImageLimits.of(settings)
    reader = _Reader(unpacked(request, limits.total))
    with Spool(settings.tmp_dir) as json_spool, Spool(settings.tmp_dir) as binary_spool:
        inference = await _read_json(reader, _json_length(request), json_spool, limits)
        [tensor] = inference.inputs
        count = math.prod(tensor.shape)
        binary_size = tensor.parameters.binary_data_size
        limits.count.check(count, "The request")
        if tensor.data is not None and binary_size is None:
            images = base64_uploads(tensor.name, await asyncio.to_thread(_flattened, tensor.data), limits.size)
        elif tensor.data is None and binary_size is not None:
            limits.total.check(binary_size, "The request")
            images = await _read_elements(reader, count, binary_size, binary_spool, limits)
        else:
            raise InputError('The input needs either "data" or the parameter "binary_data_size".')
        if len(images) != count:
            raise InputError(f"The input's shape is {tensor.shape}, but its data has {len(images)} elements.")
        if await reader.has_more():
            raise HttpError(400, "The body goes on after its last tensor.")
        yield inference, images


def answer(inference: Inference, model: str, version: int, results: list[dict[str, Any]]) -> Response:
    """The outputs have the input's shape."""
    values = {
        # A tensor has no null. No class has an empty name, so that can stand for it.
        "label": [result["label"] or "" for result in results],
        "confidence": [result["confidence"] for result in results],
    }
    outputs = []
    binary_tensors = []
    for name, as_binary in _wanted_outputs(inference).items():
        output: dict[str, Any] = {"name": name, "datatype": OUTPUTS[name], "shape": inference.inputs[0].shape}
        if as_binary:
            packed = _packed(OUTPUTS[name], values[name])
            binary_tensors.append(packed)
            output["parameters"] = {"binary_data_size": len(packed)}
        else:
            output["data"] = values[name]
        outputs.append(output)
    document = {"model_name": model, "model_version": str(version), "outputs": outputs}
    if inference.id is not None:
        document["id"] = inference.id
    text = msgspec.json.encode(document)
    if not binary_tensors:
        return Response(text, media_type="application/json")
    headers = {_JSON_LENGTH_HEADER: str(len(text))}
    return Response(b"".join([text, *binary_tensors]), headers=headers, media_type="application/octet-stream")


def _wanted_outputs(inference: Inference) -> dict[str, bool]:
    """The name of each output to send, and whether as binary. A request that names none gets them all."""
    by_default = inference.parameters.binary_data_output
    wanted: dict[str, bool] = {}
    for output in inference.outputs:
        choice = output.parameters.binary_data
        wanted[output.name] = by_default if choice is None else choice
    return wanted or dict.fromkeys(OUTPUTS, by_default)


def _json_length(request: Request) -> int | None:
    """None if the whole body is JSON."""
    given = request.headers.get(_JSON_LENGTH_HEADER)
    if given is None:
        return None
    if not re.fullmatch(r"[0-9]{1,18}", given):
        raise HttpError(400, f"{_JSON_LENGTH_HEADER} must be the number of bytes of JSON that the body starts with.")
    return int(given)


async def _read_json(reader: _Reader, size: int | None, spool: Spool, limits: ImageLimits) -> Inference:
    guard = StringLengthGuard(limits.size)

    def write(piece: bytes) -> None:
        guard.check(piece)
        spool.write(piece)

    if size is None:
        await reader.copy_rest(write)
    else:
        limits.total.check(size, "The request")
        await reader.copy(size, write, "its JSON")
    return await asyncio.to_thread(parse_json, spool.contents(), Inference, _EXPECTED, limits.count)


async def _read_elements(reader: _Reader, count: int, size: int, spool: Spool, limits: ImageLimits) -> list[Upload]:
    """Reads a binary tensor of `count` files that takes `size` bytes in all."""
    parts = []
    remaining = size
    for index in range(count):
        name = f"image[{index}]"
        prefix = bytearray()
        await reader.copy(_ELEMENT_LENGTH.size, prefix.extend, name)
        [length] = _ELEMENT_LENGTH.unpack(prefix)
        remaining -= _ELEMENT_LENGTH.size + length
        if remaining < 0:
            raise HttpError(
                400, f"{name} runs past its tensor. An element is a 4-byte little-endian length and a file."
            )
        limits.size.check(length, name)
        parts.append(Part(name, spool.size, length))
        await reader.copy(length, spool.write, name)
    if remaining:
        raise HttpError(400, f"The input's binary_data_size is {remaining} bytes more than its {count} elements take.")
    return spool.uploads(parts)


def _flattened(data: list[Raw]) -> list[Raw]:
    """The protocol allows data in rows, too."""
    elements = []
    for item in data:
        if memoryview(item)[0] == ord("["):
            elements += msgspec.json.decode(item, type=list[Raw])
        else:
            elements.append(item)
    return elements


def _packed(datatype: str, values: list[Any]) -> bytes:
    if datatype == "FP32":
        return struct.pack(f"<{len(values)}f", *values)
    return b"".join(_ELEMENT_LENGTH.pack(len(encoded)) + encoded for encoded in map(str.encode, values))
