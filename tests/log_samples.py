"""Log lines in each framework's format, written for these tests, and a way to measure them."""

import io
import json

from bench_core.catalogue import Catalogue
from bench_core.logs.files import read_stream
from bench_core.logs.reader import LogReader
from bench_core.mfu.facts import Declared
from bench_core.mfu.measurement import measure
from bench_core.mfu.window import parse_step_range

TIMES = [30.0, 0.01, 2.0, 2.02, 1.98, 2.0, 2.01, 1.99]
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\nValueError: bad shape\n'
LLAMA = {"model": "llama2-7b", "hardware": "h100-8", "global_batch": 32, "seq_len": 4096, "precision": "bf16"}


def maxtext_steps(times=TIMES, start=0, loss=None, prefix="", weights=131072, tflop=702.279):
    return "".join(
        f"{prefix}completed step: {n}, seconds: {t:.3f}, TFLOP/s/device: {tflop / t:.3f}, "
        f"Tokens/s/device: {weights / 8 / t:.3f}, total_weights: {weights}, loss: {loss or f'{9 - n / 1000:.3f}'}\n"
        for n, t in enumerate(times, start)
    )


def maxtext_config(prefix="", **changes):
    config = {
        "run_name": "night",
        "steps": 8,
        "global_batch_size_to_train_on": 32,
        "max_target_length": 4096,
        "dtype": "bfloat16",
        "quantization": "",
        "decoder_block": "llama2",
        "num_decoder_layers": 32,
        "emb_dim": 4096,
        "num_query_heads": 32,
        "num_kv_heads": 32,
        "head_dim": 128,
        "mlp_dim": 11008,
        "vocab_size": 32000,
        "mlp_activations": ["silu", "linear"],
        "abort_on_nan_loss": True,
    }
    return "".join(f"{prefix}Config param {key}: {value}\n" for key, value in sorted((config | changes).items()))


def json_steps(times=TIMES, start=0):
    return "".join(json.dumps({"step": n, "step_time_s": t, "loss": 3.5}) + "\n" for n, t in enumerate(times, start))


def megatron_steps(times=TIMES, total=8, tflops=""):
    return "".join(
        f" [2026-01-05 10:00:{n:02}] iteration {n:8}/{total:8} | consumed samples: {32 * n:12} | "
        f"elapsed time per iteration (ms): {t * 1000:.1f} | {tflops}global batch size:    32 | "
        "lm loss: 8.125000E+00 | number of skipped iterations:   0 | number of nan iterations:   0 |\n"
        for n, t in enumerate(times, 1)
    )


def nemo2_steps(times=TIMES):
    return "".join(
        f"Training epoch 0, iteration {n}/7 | lr: 1e-05 | global_batch_size: 32 | global_step: {n} | "
        f"reduced_train_loss: 10.5 | train_step_timing in s: {t:.4g} | consumed_samples: {32 * (n + 1)}\n"
        for n, t in enumerate(times)
    )


def nemo1_steps(times=TIMES):
    return "".join(
        f"\rEpoch 0: :  50%|█████     | {n + 1}/8 [00:10<00:10, reduced_train_loss=7.250, global_step={n}.000, "
        f"consumed_samples={32 * (n + 1)}.0, train_step_timing in s={t:.3f}]"
        for n, t in enumerate(times)
    )


def dllogger(times=TIMES, span=1, config=None):
    records, clock = [{"step": "PARAMETER", "data": config or {}}], 1.7e9
    for n, seconds in enumerate(times):
        clock += seconds
        recent = times[max(0, n + 1 - span) : n + 1]
        data = {"reduced_train_loss": 7.0, "train_step_timing in s": sum(recent) / len(recent)}
        records.append({"timestamp": str(clock), "step": n, "data": data})
    return "".join(f"DLLL {json.dumps(record)}\n" for record in records)


def torchtitan_steps(times=TIMES):
    return "".join(
        f"[rank0]:[titan] 2026-01-05 10:00:{n:02},000 - root - INFO - \x1b[31mstep: {n:2}  \x1b[32mloss:  6.5000  "
        f"\x1b[33mmemory: 60.00GiB(75.00%)  \x1b[34mtps: {16384 / t:,.0f}  \x1b[35mmfu: 35.00%\x1b[39m\n"
        for n, t in enumerate(times, 1)
    )


def read(*files, **expected):
    reader = LogReader(**expected)
    for index, content in enumerate(files):
        read_stream(io.BytesIO(content.encode() if isinstance(content, str) else content), str(index), reader)
    return reader.log()


def rows(*files, steps=None, convention="causal", **declared):
    wanted = parse_step_range(steps) if steps else "steady"
    return measure(read(*files), Declared(**declared), Catalogue.load(), steps=wanted, convention=convention)


def row(*files, **options):
    (only,) = rows(*files, **options)
    return only
