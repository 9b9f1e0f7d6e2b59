"""Writes each fuzzer's first inputs into TARGET/corpus, under the working directory."""

import gzip
import struct
from pathlib import Path

SELECTORS = ["cpu", "cuda:1", " CUDA:local_rank , gpu:07,auto", "my_npu2:2147483647"]
SIZES = ["4096", "1_000 bytes", "512M", "1.5 GiB", "4 GB", ".5k", "8191Pi", "1\u00a0tb"]
CONFIGS = [
    "device = ['cuda:1', 'cpu']\nseed = 0x2a\nop_fallback = 'warn'\n",
    "[require]\nmin_memory = '1.5 GiB'\nname = \"A\\u00e9\\n\"\nuuid = '''\nab'''\n",
    "[plugins]\npaths = ['~/a', 'b']\ndeny = 'cuda'\ntrusted = []\nprobe_timeout = 2.5e1\n",
    '\ufeff# note\r\n[backend.cpu]\r\nthreads = 2\r\nmemory_limit = 1_024\r\n"a.b" = true\r\n',
    'backend = {x = {a = inf, b = -0.0, c = 0o7, d = 0b1, e = """a\\\n b"""}}\n',
    "arena.frame.size = '8M'\n[profile.big]\ndevice = 'gpu'\n[profile.big.arena.a]\nsize = 1\n",
    "[[profile.a]]\nseed = [1979-05-27T07:32:00.5-07:00, 07:32:00, {a.b = [[]]}]\n",
]
# A byte from 128 on picks a dtype: 132 is f32, 137 is i64, and 130 is f16.
PROGRAMS = [
    [0, 132, 0, 0, 45, 132, 0, 1, 0, 5, 132, 0, 1, 1],
    [9, 137, 0, 0, 3, 130, 2, 1, 0, 7, 132, 0, 1, 1, 5, 132, 0, 1, 2],
]


def datasets():
    for count in (1, 3):
        labels = struct.pack(">2I", 0x801, count) + bytes(range(count))
        images = struct.pack(">4I", 0x803, count, 28, 28) + bytes(range(28)) * 28 * count
        for first in (labels, gzip.compress(labels)):
            for second in (images, gzip.compress(images)):
                yield bytes([len(first)]) + first + second


for target, seeds in {
    "selector": map(str.encode, SELECTORS),
    "size": map(str.encode, SIZES),
    "config": map(str.encode, CONFIGS),
    "dataset": datasets(),
    "program": map(bytes, PROGRAMS),
}.items():
    corpus = Path(target, "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
