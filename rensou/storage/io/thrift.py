"""Thrift's compact protocol, for the types that occur in Parquet's page headers and footer.

Structs are decoded without a schema, so fields that the caller does not know are encoded again unchanged.
"""

from enum import IntEnum
from typing import Any


class ThriftType(IntEnum):
    TRUE = 1  # a boolean field is stored in its type, and has no value
    FALSE = 2
    BYTE = 3
    I16 = 4
    I32 = 5
    I64 = 6
    BINARY = 8
    LIST = 9
    STRUCT = 12


# Field ID to (type, value). A list's value is (element type, elements). Encoded bytes can replace a nested struct.
ThriftStruct = dict[int, tuple[int, Any]]

_INTEGER_TYPES = frozenset([ThriftType.I16, ThriftType.I32, ThriftType.I64])


def decode_struct(data: bytes | memoryview, offset: int = 0) -> tuple[ThriftStruct, int]:
    """Return the struct at `offset`, and the offset after it. Malformed `data` raises ValueError or IndexError."""
    fields: ThriftStruct = {}
    field_id = 0
    while header := data[offset]:
        if header >> 4:
            field_id, offset = field_id + (header >> 4), offset + 1
        else:
            field_id, offset = _decode_value(data, offset + 1, ThriftType.I16)
        value, offset = _decode_value(data, offset, header & 15)
        fields[field_id] = header & 15, value
    return fields, offset + 1


def _decode_value(data: bytes | memoryview, offset: int, value_type: int) -> tuple[Any, int]:
    if value_type in _INTEGER_TYPES:
        number, offset = _decode_varint(data, offset)
        return (number >> 1) ^ -(number & 1), offset
    if value_type == ThriftType.STRUCT:
        return decode_struct(data, offset)
    if value_type == ThriftType.LIST:
        element_type, elements = data[offset] & 15, []
        size, offset = _decode_varint(data, offset + 1) if data[offset] >> 4 == 15 else (data[offset] >> 4, offset + 1)
        if element_type in (ThriftType.TRUE, ThriftType.FALSE):
            raise ValueError("Thrift lists of booleans are not supported.")
        for _ in range(size):
            element, offset = _decode_value(data, offset, element_type)
            elements.append(element)
        return (element_type, elements), offset
    if value_type == ThriftType.BINARY:
        size, offset = _decode_varint(data, offset)
        return bytes(data[offset : offset + size]), offset + size
    if value_type == ThriftType.BYTE:
        return data[offset], offset + 1
    if value_type in (ThriftType.TRUE, ThriftType.FALSE):
        return None, offset
    raise ValueError(f"Thrift type {value_type} is not supported.")


def _decode_varint(data: bytes | memoryview, offset: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[offset]) & 0x80:
        number, shift, offset = number | (byte & 0x7F) << shift, shift + 7, offset + 1
    return number | byte << shift, offset + 1


def encode_struct(fields: ThriftStruct) -> bytes:
    parts: list[bytes] = []
    previous_id = 0
    for field_id, (value_type, value) in sorted(fields.items()):
        if 0 < field_id - previous_id <= 15:
            header = bytes([(field_id - previous_id) << 4 | value_type])
        else:
            header = bytes([value_type]) + _encode_value(ThriftType.I16, field_id)
        parts += header, _encode_value(value_type, value)
        previous_id = field_id
    return b"".join(parts) + b"\0"


def _encode_value(value_type: int, value: Any) -> bytes:
    if value_type in _INTEGER_TYPES:
        return encode_varint((value << 1) ^ (value >> 63))
    if value_type == ThriftType.STRUCT:
        return value if isinstance(value, bytes) else encode_struct(value)
    if value_type == ThriftType.LIST:
        element_type, elements = value
        size = len(elements)
        header = bytes([min(size, 15) << 4 | element_type]) + (encode_varint(size) if size >= 15 else b"")
        return header + b"".join([_encode_value(element_type, element) for element in elements])
    if value_type == ThriftType.BINARY:
        return encode_varint(len(value)) + bytes(value)
    return bytes([value]) if value_type == ThriftType.BYTE else b""


def encode_varint(number: int) -> bytes:
    """Encode a non-negative `number` as ULEB128."""
    data = bytearray()
    while number > 0x7F:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    data.append(number)
    return bytes(data)
