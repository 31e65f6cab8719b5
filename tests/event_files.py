"""Write event files with TensorBoard's own code, which shares nothing with our reader."""

import io
import struct

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter


def event_file(scalars, texts=None, encoding="simple"):
    out = io.BytesIO()
    writer = RecordWriter(out)
    writer.write(Event(wall_time=1.7e9, file_version="brain.Event:2").SerializeToString())
    for tag, text in (texts or {}).items():
        event = Event(wall_time=1.7e9)
        event.summary.value.add(tag=f"{tag}/text_summary").tensor.string_val.append(text.encode())
        writer.write(event.SerializeToString())
    for tag, values in scalars.items():
        for step, number in enumerate(values):
            event = Event(wall_time=1.7e9 + step, step=step)
            value = event.summary.value.add(tag=tag)
            if encoding == "simple":
                value.simple_value = number
            elif encoding == "tensor":
                value.tensor.float_val.append(number)
            else:
                value.tensor.dtype, value.tensor.tensor_content = 1, struct.pack("<f", number)
            writer.write(event.SerializeToString())
    return out.getvalue()
