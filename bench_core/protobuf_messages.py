"""Make protobuf classes from the few fields that we read of another project's messages, without importing it."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Fields = Mapping[str, tuple[int, str]]  # by name: the number on the wire, and a type such as `repeated int64`


def message_classes(messages: Mapping[str, Fields]) -> dict[str, Any]:
    """Give a class for each message. A field's type is one of protobuf's own, or another of these messages."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            kind = declared.removeprefix("repeated ")
            label = field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED
            added = message.field.add(name=field_name, number=number, label=label)
            if kind in messages:
                added.type = field.TYPE_MESSAGE
                added.type_name = f".{kind}"
            else:
                added.type = field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}
