"""Runs PyTorch's OpInfo database on the device and on the CPU, forward and backward, and counts.

An op is *right* if all of its samples agree, *wrong* if one differs, and *refused* if one throws.
The CPU rounds too, so a result also agrees if it is what the CPU gives in f64.
"""

import argparse
import collections
import contextlib
import functools
import re
import sys
import warnings

import torch
import torch_backplane  # noqa: F401
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "i64": torch.int64}
# Relative to the element, and to the largest of its tensor.
TOLERANCES = {torch.bfloat16: (2**-6, 2**-7), torch.float16: (2**-9, 2**-10)}
TOLERANCE = (1e-4, 1e-4)  # PyTorch compares CUDA with the CPU at 1e-3.
# Of these only shapes and dtypes are compared: their values are unwritten, or are drawn.
UNDEFINED = re.compile(
    r"(new_)?empty|rand|bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal|uniform"
    r"|nn.functional.(\w*dropout|rrelu|fractional_max_pool)|(pca|svd)_lowrank"
)
# Which of several equal elements these name is unspecified, so their indices are not compared.
TIED = {"topk", "kthvalue", "median", "nanmedian", "mode", "msort"}


def name_of(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def copied(device, needs_gradient, widened):
    """Copies arguments with their whole storages, so that views and shared memory stay so."""
    made = {}

    def copy(x):
        if isinstance(x, torch.device) or (isinstance(x, str) and x == "cpu"):
            return device
        if x is widened and x is not None:
            return torch.float64
        if not isinstance(x, torch.Tensor):
            return x
        if id(x) not in made:
            count = x.untyped_storage().nbytes() // x.itemsize
            whole = x.detach().as_strided([count], [1], 0)
            whole = whole.to(device, torch.float64 if x.dtype == widened else None, copy=True)
            view = whole.as_strided(x.shape, x.stride(), x.storage_offset())
            made[id(x)] = view.requires_grad_(needs_gradient and x.requires_grad)
        return made[id(x)]

    return copy


def run(op, sample, device, differentiates, widened=None):
    """The results, and then the gradients."""
    x, arguments, options = tree_map(
        copied(device, differentiates, widened), (sample.input, sample.args, sample.kwargs)
    )
    if op.name == "tensor_split":
        arguments = sample.args  # PyTorch wants the places on the CPU.
    if op.name in ("sort", "argsort"):
        options |= dict(zip(("dim", "descending"), arguments, strict=False), stable=True)
        arguments = ()
    result = op(x, *arguments, **options)
    results = tree_leaves(result)
    if op.name in TIED:
        results = results[:1]
        if op.name == "topk":
            results = [results[0].sort(arguments[1] if len(arguments) > 1 else -1).values]

    def with_gradient(tree):
        return [t for t in tree_leaves(tree) if isinstance(t, torch.Tensor) and t.requires_grad]

    outputs, inputs = (
        with_gradient(sample.output_process_fn_grad(result)),
        with_gradient((x, arguments, options)),
    )
    if outputs and inputs:
        generator = torch.Generator().manual_seed(0)
        weights = [
            torch.randn(y.shape, generator=generator).bfloat16().to(y.dtype).to(y.device)
            for y in outputs
        ]
        results += torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
    return results


def difference(our, their, has_values):
    """What is wrong with one result, if anything."""
    if our is None and isinstance(their, torch.Tensor):
        our = torch.zeros_like(their)  # A gradient that autograd knows to be zero.
    if not isinstance(their, torch.Tensor):
        return None if our == their or their != their else f"{our}, not {their}"
    if (our.shape, our.dtype) != (their.shape, their.dtype):
        return f"{our.dtype} {our.shape}, not {their.dtype} {their.shape}"
    if not has_values or their.numel() == 0:
        return None
    relative, share = TOLERANCES.get(their.dtype, TOLERANCE)
    if not (their.is_floating_point() or their.is_complex()):
        relative = share = 0
    largest = their.to_dense().to(torch.complex128).abs().nan_to_num(0, 0, 0).max().item()
    try:
        torch.testing.assert_close(
            our.cpu(), their, rtol=relative, atol=share * max(largest, 1), equal_nan=True
        )
    except AssertionError as error:
        return str(error)
    return None


def mismatch(ours, theirs, has_values, in_f64):
    for number, (our, their) in enumerate(zip(ours, theirs, strict=True)):
        found = difference(our, their, has_values)
        if found and isinstance(their, torch.Tensor):
            with contextlib.suppress(Exception):
                found = difference(our, in_f64()[number].to(their.dtype), has_values) and found
        if found:
            return f"result {number}: {found}"
    return None


def verdict_on(op, dtype, most_samples):
    """How the op did, and why; None if the CPU runs none of its samples."""
    differentiates = (
        op.supports_autograd
        and dtype in op.supported_backward_dtypes("cpu")
        and dtype.is_floating_point
    )
    differentiates &= op.name not in TIED or dtype == torch.float32  # Narrow dtypes tie often.
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=differentiates))
    verdict = None
    for sample in samples[:: -(-len(samples) // most_samples) or 1]:
        try:
            theirs = run(op, sample, "cpu", differentiates)
        except Exception:
            continue
        dropout = sample.args[9] if "multi_head" in op.name else sample.kwargs.get("dropout_p")
        has_values = not UNDEFINED.match(op.name) and not dropout
        try:
            ours = run(op, sample, "backplane", differentiates)
            torch.backplane.synchronize()
        except Exception as error:
            verdict = "refused", f"{error!r} for {sample.summary()}"
            continue
        in_f64 = functools.partial(run, op, sample, "cpu", differentiates, dtype)
        if found := mismatch(ours, theirs, has_values, in_f64):
            return "wrong", f"{found} for {sample.summary()}"
        verdict = verdict or ("right", "")
    return verdict


def survey(dtype, pattern="", every=1, most_samples=10**6):
    """For each op: its name, the verdict, the reason, and what fell back."""
    for op in [op for op in op_db if re.search(pattern, name_of(op))][::every]:
        if dtype not in op.supported_dtypes("cpu") or op.name.startswith("jiterator"):
            continue
        if dtype == torch.bfloat16 and op.variant_test_name.startswith("chunked"):
            continue  # PyTorch picks its precision by the device's name.
        torch.backplane.reset_fallbacks()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            verdict = verdict_on(op, dtype, most_samples)
        if verdict:
            yield name_of(op), *verdict, sorted(torch.backplane.fallbacks())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex of the ops' names")
    parser.add_argument("--dtype", choices=DTYPES, default="f32")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth op")
    parser.add_argument("--samples", type=int, default=10**6, help="the most for each op")
    options = parser.parse_args()
    counts = collections.Counter()
    for name, verdict, reason, fallbacks in survey(
        DTYPES[options.dtype], options.pattern, options.every, options.samples
    ):
        counts.update(
            ["ops", verdict] + ["right with no fallback"] * (verdict == "right" and not fallbacks)
        )
        if reason:
            print(f"{verdict}: {name}: {' '.join(reason.split())[:600]}", flush=True)
        if fallbacks:
            print(f"fell back: {name}: {' '.join(fallbacks)}", flush=True)
    print(dict(counts))
    sys.exit(1 if counts["wrong"] or not counts["right"] else 0)


if __name__ == "__main__":
    main()
