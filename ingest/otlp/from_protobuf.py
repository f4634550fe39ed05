"""Reads OTLP's binary encoding."""

from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from math import isfinite
from typing import Any, TypeVar

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object
from brainloop.ingest.otlp.export import ERROR, REMOTE, Export, Note, WireSpan, check_parts

M = TypeVar("M", bound=Message)

_bytes_pool = descriptor_pool.DescriptorPool()  # OTLP's messages, with bytes in place of text


def traces(data: bytes) -> Export:
    export = Export()
    for batch in _parsed(TracesData, data).resource_spans:
        resource = _attributes(batch.resource.attributes)
        for scope in batch.scope_spans:
            for it in scope.spans:
                status, events, links = it.status, it.events, it.links
                span = WireSpan(
                    it.trace_id.hex(),
                    it.span_id.hex(),
                    it.parent_span_id.hex(),
                    it.name,
                    it.start_time_unix_nano,
                    it.end_time_unix_nano,
                    _attributes(it.attributes),
                    status.code == ERROR,
                    status.message,
                    it.flags & REMOTE == REMOTE,
                    [_event(event) for event in events] if events else [],
                    [_tied(link, "", 0) for link in links] if links else [],
                    resource,
                )
                export.spans.append(span)
    return export


def logs(data: bytes) -> Export:
    batches = _parsed(LogsData, data).resource_logs
    return Export(
        logs=[
            _tied(it, it.event_name, it.time_unix_nano or it.observed_time_unix_nano)
            for batch in batches
            for scope in batch.scope_logs
            for it in scope.log_records
        ]
    )


def _event(event: Any) -> Note:
    return Note(event.name, event.time_unix_nano, _attributes(event.attributes))


def _tied(it: Any, name: str, time_ns: int) -> Note:
    return Note(name, time_ns, _attributes(it.attributes), it.trace_id.hex(), it.span_id.hex())


def _attributes(pairs: Iterable[KeyValue]) -> Object:
    return {it.key: (value := it.value).string_value or _value(value) for it in pairs}


def _value(value: AnyValue) -> Json:
    match value.WhichOneof("value"):
        case "int_value":
            return value.int_value
        case "string_value":
            return value.string_value
        case "double_value":
            return value.double_value if isfinite(value.double_value) else None
        case "bool_value":
            return value.bool_value
        case "array_value":
            return [_value(it) for it in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
    return None


def _parsed(shape: type[M], data: bytes) -> M:
    """Protobuf refuses a whole request for one text that was cut in the middle of a character."""
    try:
        try:
            return _bounded(shape.FromString(data), len(data))
        except DecodeError:
            _copy_with_bytes(shape.DESCRIPTOR.file)
            twin = _bytes_pool.FindMessageTypeByName(shape.DESCRIPTOR.full_name)
            message = message_factory.GetMessageClass(twin).FromString(data)
            _bounded(message, len(data))
            _mend(message, shape.DESCRIPTOR)
            return shape.FromString(message.SerializeToString())
    except DecodeError as error:
        raise BrainLoopError("ERR_INVALID", f"Not valid OTLP protobuf: {error}.") from None


def _bounded(request: M, size: int) -> M:
    """An empty span, event or attribute takes 2 bytes, and hundreds once it is read."""
    parts = 0
    left: list[Iterable[Message]] = [[request]] if size > 2 * limits.REQUEST_PARTS else []
    while left:
        for message in left.pop():
            for field, value in message.ListFields():
                if field.message_type:
                    left.append(held := [value] if isinstance(value, Message) else value)
                    check_parts(parts := parts + len(held))
    return request


@cache
def _copy_with_bytes(file: FileDescriptor) -> None:
    for needed in file.dependencies:
        _copy_with_bytes(needed)
    copy = FileDescriptorProto.FromString(file.serialized_pb)
    for outer in copy.message_type:
        for field in (field for it in (outer, *outer.nested_type) for field in it.field):
            if field.type == FieldDescriptorProto.TYPE_STRING:
                field.type = FieldDescriptorProto.TYPE_BYTES
    _bytes_pool.Add(copy)


def _mend(message: Message, real: Any) -> None:
    for field, value in message.ListFields():
        own = real.fields_by_number[field.number]
        if own.message_type:
            for it in [value] if isinstance(value, Message) else value:
                _mend(it, own.message_type)
        elif own.type == own.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, value.decode(errors="replace").encode())
