"""The bodies of the Open Inference Protocol: JSON, which binary tensors may follow."""

import asyncio
import io
import math
import struct
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import IO, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct, field
from starlette.requests import Request
from starlette.responses import Response

from geoshot.app.http.bodies.compressed import unpacked
from geoshot.app.http.bodies.images import JsonStrings, Part, base64_uploads, new_spool, parse_json, spooled_uploads
from geoshot.app.http.errors import HttpError
from geoshot.app.settings import Settings
from geoshot.app.uploads import ImageLimits, Upload
from geoshot.model.errors import InputError
from geoshot.model.scoring.rule import Stream

INPUTS = {"image": "BYTES"}
OUTPUTS = {"label": "BYTES", "confidence": "FP32"}

_JSON_LENGTH = "Inference-Header-Content-Length"
_LENGTH = struct.Struct("<I")
_EXPECTED = 'an inference request whose one input is "image", a BYTES tensor of image files'


class _InputOptions(Struct, forbid_unknown_fields=True):
    """Others, such as shared memory, would change what the request means."""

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
    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks, self._held = chunks, memoryview(b"")

    async def has_more(self) -> bool:
        while not self._held:
            if (chunk := await anext(self._chunks, None)) is None:
                return False
            self._held = memoryview(chunk)
        return True

    async def copy(self, size: int | None, write: Callable[[bytes], object], subject: str) -> None:
        """With no size, all that is left."""
        while size != 0 and await self.has_more():
            piece = self._held[:size]
            self._held, size = self._held[len(piece) :], size and size - len(piece)
            write(bytes(piece))
        if size:
            raise HttpError(400, f"The body ends in the middle of {subject}.")


@asynccontextmanager
async def inference_of(request: Request, settings: Settings) -> AsyncIterator[tuple[Inference, list[Upload]]]:
    """Each limit is checked as soon as the body declares a size, before the bytes that it announces."""
    limits = ImageLimits.of(settings)
    reader = _Reader(unpacked(request, limits.total))
    with new_spool(settings) as text, new_spool(settings) as binary:
        inference = await _read_json(reader, _json_length(request), text, limits)
        (tensor,) = inference.inputs
        count, size = math.prod(tensor.shape), tensor.parameters.binary_data_size
        limits.count.check(count, "The request")
        if tensor.data is not None and size is None:
            images = base64_uploads(tensor.name, await asyncio.to_thread(_flat, tensor.data), limits.size)
        elif tensor.data is None and size is not None:
            limits.total.check(size, "The request")
            images = await _read_elements(reader, count, size, binary, limits)
        else:
            raise InputError('The input needs either "data" or the parameter "binary_data_size".')
        if len(images) != count:
            raise InputError(f"The input's shape is {tensor.shape}, but its data has {len(images)} elements.")
        if await reader.has_more():
            raise HttpError(400, "The body goes on after its last tensor.")
        yield inference, images


def answer(inference: Inference, model: str, version: int, results: list[dict[str, Any]]) -> Response:
    """The outputs have the input's shape. A tensor has no null, and no class has an empty name."""
    values = {"label": [r["label"] or "" for r in results], "confidence": [r["confidence"] for r in results]}
    asked: dict[str, bool | None] = {output.name: output.parameters.binary_data for output in inference.outputs}
    outputs, tensors = [], []
    for name, as_binary in (asked or dict.fromkeys(OUTPUTS)).items():
        output: dict[str, Any] = {"name": name, "datatype": OUTPUTS[name], "shape": inference.inputs[0].shape}
        if inference.parameters.binary_data_output if as_binary is None else as_binary:
            tensors.append(_packed(OUTPUTS[name], values[name]))
            output["parameters"] = {"binary_data_size": len(tensors[-1])}
        else:
            output["data"] = values[name]
        outputs.append(output)
    document = {"model_name": model, "model_version": str(version), "outputs": outputs}
    text = msgspec.json.encode(document | ({} if inference.id is None else {"id": inference.id}))
    if not tensors:
        return Response(text, media_type="application/json")
    return Response(b"".join([text, *tensors]), 200, {_JSON_LENGTH: str(len(text))}, "application/octet-stream")


def _json_length(request: Request) -> int | None:
    given = request.headers.get(_JSON_LENGTH)
    if given is not None and not (given.isdecimal() and len(given) < 19):
        raise HttpError(400, f"{_JSON_LENGTH} must be the number of bytes of JSON that the body starts with.")
    return None if given is None else int(given)


async def _read_json(reader: _Reader, size: int | None, spool: IO[bytes], limits: ImageLimits) -> Inference:
    strings = JsonStrings(limits.size)

    def write(piece: bytes) -> None:
        strings.check(piece)
        spool.write(piece)

    limits.total.check(size or 0, "The request")
    await reader.copy(size, write, "its JSON")
    return await asyncio.to_thread(parse_json, spool, Inference, _EXPECTED, limits.count)


async def _read_elements(reader: _Reader, count: int, size: int, spool: IO[bytes], limits: ImageLimits) -> list[Upload]:
    parts = []
    for index in range(count):
        name, prefix = f"image[{index}]", io.BytesIO()
        await reader.copy(_LENGTH.size, prefix.write, name)
        (length,) = _LENGTH.unpack(prefix.getvalue())
        if (size := size - _LENGTH.size - length) < 0:
            raise HttpError(
                400, f"{name} runs past its tensor. An element is a 4-byte little-endian length and a file."
            )
        limits.size.check(length, name)
        parts.append(Part(name, spool.tell(), length))
        await reader.copy(length, spool.write, name)
    if size:
        raise HttpError(400, f"The input's binary_data_size is {size} bytes more than its {count} elements take.")
    return spooled_uploads(spool, parts)


def _flat(data: list[Raw]) -> list[Raw]:
    """The protocol allows data in rows, too."""
    rows = (msgspec.json.decode(item, type=list[Raw]) if memoryview(item)[0] == ord("[") else [item] for item in data)
    return [element for row in rows for element in row]


def _packed(datatype: str, values: list[Any]) -> bytes:
    if datatype == "FP32":
        return struct.pack(f"<{len(values)}f", *values)
    return b"".join(_LENGTH.pack(len(encoded)) + encoded for encoded in map(str.encode, values))
