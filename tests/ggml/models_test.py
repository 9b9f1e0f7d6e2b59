"""Tiny models of each family, beside llama.cpp's own CPU backend."""

import itertools
import random
import re
import string

from llama import WHOLE, LlamaTest
from programs import BUILD
from tiny_models import FAMILIES

# The most that the predictions may diverge, in nats. With quantised weights both sides round
# activations to 8 bits, but not alike; and that can tip a router, so the bound is on the median.
BOUNDS = {"F16": 2e-5, "quantised": 3e-3}


class ModelsTest(LlamaTest):
    def divergence(self, device, model, *arguments, ours=(), length=64, chunks=4):
        """Also checks that only the embedding is left to ggml. llama.cpp scores the second half of
        each chunk, and needs 100 scores."""
        letters = random.Random(1).choices(string.ascii_letters, k=4 * length * chunks)
        text = self.write("text", "".join(letters))
        common = ("-m", model, "-c", length, "-b", 2 * length, "--no-warmup", "-fit", "off")
        common += ("--kl-divergence-base", "base", *arguments)
        self.llama("perplexity", *common, "-f", text, "--chunks", chunks, "-dev", "none")
        result = self.llama(
            *("perplexity", *common, "--kl-divergence", "-dev", "BP0", "-v", *ours),
            **self.variables(device),
        )
        self.assertEqual(set(re.findall(r"graph splits = (.*)", result.stderr)), {"2"})
        return float(re.search(r"Median +KLD: +(\S+)", result.stdout)[1])

    def check(self, device, family, weights, *arguments, **sizes):
        with self.subTest(device=device, family=family, weights=weights, arguments=arguments):
            found = self.divergence(device, self.tiny_model(family, weights), *arguments, **sizes)
            is_exact = weights == "F16" and "-ctk" not in arguments
            self.assertLess(abs(found), BOUNDS["F16" if is_exact else "quantised"])

    def test_each_family_on_the_cpu(self):
        # With batches of one token, the steps are recorded and replayed.
        for family, flash, batch in itertools.product(FAMILIES, ("on", "off"), (1, 64)):
            for weights in ("F16", "Q4_K_M"):
                self.check("cpu", family, weights, "-fa", flash, "-ub", batch)

    def test_each_format_of_weights(self):
        for weights in ("BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q5_K_M"):
            self.check("cpu", "qwen3moe", weights, "-ub", 16)

    def test_quantised_caches(self):
        for cache in ("q8_0", "q4_0"):
            self.check("cpu", "llama", "F16", "-fa", "on", "-ctk", cache, "-ctv", cache, "-ub", 8)
            self.check("cpu", "llama", "F16", "-fa", "off", "-ctk", cache, "-ub", 8)

    def test_decoding_goes_on_when_the_cache_outgrows_a_recording(self):
        self.check("cpu", "llama", "F16", "-ub", 1, length=512, chunks=1)

    def test_a_slightly_wrong_model_would_be_caught(self):
        model = self.tiny_model("llama", "Q4_K_M")
        found = self.divergence("cpu", model, ours=("--rope-freq-base", 7000))
        self.assertGreater(found, BOUNDS["quantised"])

    def check_compiling_device(self, device):
        if not (BUILD / f"lib/backplane/libbackplane_{device}.so").exists():
            self.skipTest(f"this build has no {device} plugin")
        self.check(device, "qwen3moe", "Q4_K_M", "-fa", "on", "-ub", 8)
        # Each run compiles its kernels, which takes most of its time.
        for family in FAMILIES if WHOLE else ():
            self.check(device, family, "F16", "-fa", "on", "-ub", 4)
            self.check(device, family, "Q4_K_M", "-fa", "off", "-ub", 64)

    def test_on_opencl(self):
        self.check_compiling_device("opencl")

    def test_on_cuda(self):
        self.check_compiling_device("cuda")

    def test_the_plugin_of_backplane_new_generates_what_the_cpu_does(self):
        model, plugin = self.tiny_model("qwen3moe", "Q4_K_M"), self.new_plugin()
        result = self.generate(model, **self.variables("acme", 'op_fallback = "warn"'), **plugin)
        self.assertIn("quantized_matmul", result.stderr)
        self.assertEqual(result.stdout, self.generate(model, **self.variables()).stdout)

    def test_the_plugin_with_a_kernel_compiler_does_so_with_no_fallback(self):
        model, plugin = self.tiny_model("llama", "F16"), self.new_plugin(options=["--kernels"])
        result = self.generate(model, "-v", **self.variables("acme"), **plugin)
        self.assertEqual(set(re.findall(r"graph splits = (.*)", result.stderr)), {"2"})
        self.assertEqual(result.stdout, self.generate(model, **self.variables()).stdout)

    def test_a_full_context_is_shifted(self):
        model = self.tiny_model("llama", "F16")
        for cache in ("f16", "q8_0"):
            arguments = ("--context-shift", "--ignore-eos", "-n", 300, "-ctk", cache, "-v")
            result = self.generate(model, *arguments, **self.variables())
            self.assertIn("applying K-shift", result.stderr)
            self.assertRegex(result.stderr, r"eval time = .* 29\d runs")
