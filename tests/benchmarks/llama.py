"""SmolLM2-135M in llama.cpp, on Backplane's CPU plugin and on llama.cpp's own CPU backend. The two
take turns, and each figure is the median of the rounds. llama.sh sets it up and runs it."""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
WORK = SOURCE / "build-ggml"
SIDES = ("BP0", "none")  # As llama.cpp names the devices; "none" is its own CPU backend.


def run(program: str, model: str, device: str, *arguments: str) -> tuple[str, float]:
    """A program's output, and its peak resident memory in MiB."""
    # Both sides get the native build, and GCC's OpenMP in place of conda-forge's.
    gomp = subprocess.check_output(["c++", "-print-file-name=libgomp.so.1"], text=True).strip()
    native = [str(WORK / f"native/bin/lib{name}.so") for name in ("ggml-base", "ggml-cpu", "ggml")]
    threads = str(len(os.sched_getaffinity(0)))
    with tempfile.NamedTemporaryFile("w") as config, tempfile.TemporaryFile("w+") as output:
        config.write('op_fallback = "error"\n')
        config.flush()
        variables = {**os.environ, "LD_PRELOAD": ":".join([gomp, *native])}
        if device == "BP0":
            variables["GGML_BACKEND_PATH"] = str(WORK / "backplane/lib/libggml-backplane.so")
            variables.update(BACKPLANE_CONFIG=config.name, BACKPLANE_DEVICE="cpu")
        command = [str(WORK / "llama/bin" / program), "-dev", device, "-t", threads, *arguments]
        command += ["-m", str(WORK / f"models/smollm2-{model}.gguf")]
        child = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0)
        text = output.read()
    if status != 0:
        raise SystemExit(f"{text}\n{program} failed on {device}")
    return text, usage.ru_maxrss / 1024


def speed(model: str, device: str, arguments: list[str]) -> list[float]:
    """Tokens a second for a prompt and for decoding, and the peak memory."""
    text, memory = run("llama-bench", model, device, "-r", "3", "-o", "jsonl", *arguments)
    rows = [json.loads(line) for line in text.splitlines() if line.startswith("{")]
    return [*(statistics.median(row["samples_ts"]) for row in rows), memory]


def perplexity(model: str, device: str, text_file: str) -> float:
    text, _ = run("llama-perplexity", model, device, "-f", text_file, "-c", "512", "--chunks", "8")
    return float(re.findall(r"Final estimate: PPL = ([\d.]+)", text)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The rest goes to llama-bench.")
    parser.add_argument("--formats", nargs="+", default=["F16", "Q8_0", "Q4_0", "Q4_K_M"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--perplexity", metavar="TEXT_FILE", help="compare this in place of speed")
    options, arguments = parser.parse_known_args()
    if options.perplexity:
        print("| Format | Backplane | llama.cpp | Difference |\n|---|---|---|---|")
    else:
        print("| Beside llama.cpp | Prompt, tokens/s | Decoding, tokens/s | Peak MiB |")
        print("|---|---|---|---|")
    for model in options.formats:
        if options.perplexity:
            ours, theirs = (perplexity(model, side, options.perplexity) for side in SIDES)
            print(f"| {model} | {ours:.3f} | {theirs:.3f} | {ours / theirs - 1:+.2%} |", flush=True)
            continue
        rounds = [[speed(model, side, arguments) for side in SIDES] for _ in range(options.rounds)]
        cells = []
        for figure in range(len(rounds[0][0])):
            ours, theirs = (statistics.median(r[side][figure] for r in rounds) for side in (0, 1))
            cells.append(f"{ours:,.0f} / {theirs:,.0f} = {ours / theirs:.2f}x")
        print(f"| {model} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
