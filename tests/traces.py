"""Made-up traces whose right answers follow from how they are made. Times are in microseconds."""

import json

from bench_core.protobuf_messages import message_classes

XSPACE = message_classes(
    {
        "Space": {"planes": (1, "repeated Plane")},
        "Plane": {
            "name": (2, "string"),
            "lines": (3, "repeated Line"),
            "kinds": (4, "repeated Entry"),
            "stat_names": (5, "repeated Entry"),
        },
        "Line": {"name": (2, "string"), "timestamp_ns": (3, "int64"), "events": (4, "repeated Event")},
        "Event": {
            "kind": (1, "int64"),
            "offset": (2, "int64"),
            "duration": (3, "int64"),
            "stats": (4, "repeated Stat"),
        },
        "Entry": {"key": (1, "int64"), "value": (2, "Metadata")},
        "Metadata": {"name": (2, "string"), "stats": (5, "repeated Stat")},
        "Stat": {"key": (1, "int64"), "real": (2, "double"), "number": (4, "int64"), "text": (5, "string")},
    }
)
STEP = (("matmul", 600), ("ncclDevKernel_AllGather_RING_LL", 200), ("layer_norm_kernel", 100))


def xplane(planes, timestamp_ns=1_780_000_000 * 10**9):
    """`planes` gives each line's events as (name, start, length, stats). A name may come with its kind's stats."""
    space = XSPACE["Space"]()
    for plane_name, lines in planes.items():
        _add_plane(space.planes.add(name=plane_name), lines, timestamp_ns)
    return space.SerializeToString()


def _add_plane(plane, lines, timestamp_ns):
    kinds, keys = {}, {}

    def stats(values):
        fields = {int: "number", float: "real", str: "text"}
        return [{"key": keys.setdefault(k, len(keys) + 1), fields[type(v)]: v} for k, v in values.items()]

    for line_name, events in lines.items():
        line = plane.lines.add(name=line_name, timestamp_ns=timestamp_ns)
        for kind, start, length, *own in events:
            name, shared = kind if isinstance(kind, tuple) else (kind, {})
            if name not in kinds:
                kinds[name] = len(kinds) + 1
                plane.kinds.add(key=kinds[name], value={"name": name, "stats": stats(shared)})
            times = {"offset": round(start * 1e6), "duration": round(length * 1e6)}
            line.events.add(kind=kinds[name], stats=stats(own[0]) if own else [], **times)
    for name, key in keys.items():
        plane.stat_names.add(key=key, value={"name": name})


def hlo(name, category, source=None, shape="bf16[8,128]"):
    """An op as a TPU's trace names it."""
    opcode = "fusion" if "fusion" in category else category
    stats = {"hlo_category": category} | ({"tf_op": f"{source}:"} if source else {})
    return f"%{name} = {shape}{{1,0:T(8,128)}} {opcode}({shape} %p), calls=%c", stats


def tpu_steps(*devices, steps=4):
    """Each device runs its ops one after another, each step. An op is (what `hlo` gives, length), and None is idle."""
    planes = {}
    for number, ops in enumerate(devices):
        now, events, modules = 0, [], []
        for _ in range(steps):
            began = now
            for op, length in ops:
                events += [(op, now, length)] if op else []
                now += length
            modules.append(("jit_train_step(7)", began, now - began))
        planes[f"/device:TPU:{number}"] = {"XLA Modules": modules, "XLA Ops": events}
    return xplane(planes)


def event(category, name, start, length, tid=1, **arguments):
    times = {"ts": 1_700_000_000_000 + start, "dur": length}
    return {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": tid, **times, "args": arguments}


def kineto_of(events, **header):
    return json.dumps({"schemaVersion": 1, **header, "traceEvents": list(events)}, indent=1).encode()


def kineto(kernels=STEP, steps=4, loading=100, first_step=3, rank=0):
    """Each step waits for its batch, and then runs its kernels one after another."""
    now, events = 0, []
    for step in range(first_step, first_step + steps):
        began = now
        events.append(event("user_annotation", "enumerate(DataLoader)#_Iter.__next__", now, loading))
        now += loading
        for name, length in kernels:
            events.append(event("cuda_runtime", "cudaLaunchKernel", now, 1, correlation=len(events)))
            events.append(event("kernel", name, now, length, tid=7, device=0, correlation=len(events) - 1))
            now += length
        events.append(event("user_annotation", f"ProfilerStep#{step}", began, now - began))
    return kineto_of(events, distributedInfo={"rank": rank})


def with_length(name, length, kernels=STEP):
    """The same kernels, with another length for the one whose name holds `name`."""
    return tuple((each, length if name in each else own) for each, own in kernels)


def profile_of(*files):
    from io import BytesIO

    from bench_core.profiles.reader import read_file
    from bench_core.profiles.summary import summarise

    return summarise([each for n, data in enumerate(files) for each in read_file(BytesIO(data), f"host{n}.xplane.pb")])


def microseconds(split):
    return [round(1e6 * each, 3) for each in vars(split).values()]
