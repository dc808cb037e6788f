"""Decodes a trace's JSON, keeping only the fields that the analysis uses."""

import re
from pathlib import Path
from typing import TypeAlias

import msgspec
from msgspec import Raw, Struct, field

from microbench.core.errors import MicrobenchError
from microbench.traces.source import cut_off, read_json

Scalar: TypeAlias = int | float | str | None
_NULL = Raw(b"null")
# Some profiler versions write a bare word, as for the bandwidth of a copy that took no time, or no value at all, as for
# a process group with no description.
_NO_VALUE = re.compile(rb'":(?<!\\":) *(?:N/A|NaN|-?nan|-?inf|-?Infinity)?(?= *[,}])')
_LAST_WORD = re.compile(rb"[-+.\w/]* *")


class Args(Struct, frozen=True, gc=False):
    correlation: Scalar = None
    external_id: Scalar = field(name="External id", default=None)
    old_external_id: Scalar = field(name="external id", default=None)
    device: Scalar = None
    stream: Scalar = None


class Event(Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: Raw = _NULL  # left undecoded, since names are long and few of them differ
    ts: Raw = _NULL  # left as digits, since a float holds an epoch time only to a quarter of a microsecond
    dur: Scalar = None
    pid: Scalar = None
    tid: Scalar = None
    args: Args | None = None


class Card(Struct):
    id: int | None = None
    name: str | None = None


class Document(Struct, rename="camel"):
    trace_events: list[Event]
    device_properties: list[Card] | None = None


def read_document(path: Path) -> Document:
    data = read_json(path)
    opening = re.search(rb"\S", data)
    if opening is None:
        raise MicrobenchError(f"{path} is empty, or cut off at its start. Copy or export it again.")
    if opening[0] not in b"{[":
        raise _not_a_trace(path, "it is not a JSON object or list")
    try:
        decoded = _decode(data)
    except (msgspec.ValidationError, RecursionError) as error:
        raise _not_a_trace(path, str(error)) from None
    except msgspec.DecodeError as error:
        raise _malformed_error(path, data, str(error)) from None
    if isinstance(decoded, Document):
        return decoded
    if not any(event.ph for event in decoded):
        raise _not_a_trace(path, "it is a list, but not of trace events")
    return Document(decoded)


def _decode(data: bytearray) -> Document | list[Event]:
    decoder: msgspec.json.Decoder[Document | list[Event]] = msgspec.json.Decoder(Document | list[Event])
    try:
        return decoder.decode(data)
    except msgspec.DecodeError as error:
        if "invalid character" not in str(error):
            raise
    data[:] = _NO_VALUE.sub(b'":null', data)
    return decoder.decode(data)


def _malformed_error(path: Path, data: bytearray, fault: str) -> MicrobenchError:
    position = re.search(r"\(byte (\d+)\)", fault)
    # msgspec reports a file that ends in the middle of a number as a bad number, at the very end.
    ends_mid_number = position and "trailing" not in fault and _LAST_WORD.fullmatch(data, int(position[1]))
    if "truncated" in fault or ends_mid_number:
        return cut_off(path)
    if b'"traceEvents"' not in data and b'"ph"' not in data:
        return _not_a_trace(path, fault)
    remedy = "Export it again."
    if "escape" in fault or b'"python_function"' in data:
        remedy += " Leave with_stack off: some PyTorch versions do not escape the names of Python frames."
    return MicrobenchError(f"{path} is damaged: {fault}. {remedy}")


def _not_a_trace(path: Path, cause: str) -> MicrobenchError:
    return MicrobenchError(
        f"{path} is not a PyTorch profiler trace ({cause}). "
        "Give the .json or .json.gz file that torch.profiler's export_chrome_trace writes."
    )
