"""A real model, which only `run.sh --whole` fetches."""

import json
import re
import socket
import time
import unittest
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from llama import WHOLE, WORK, LlamaTest

TEXT = "/usr/share/common-licenses/GPL-3"


def model(weights):
    return WORK / f"models/smollm2-{weights}.gguf"


@unittest.skipUnless(WHOLE, "it needs --whole")
class SmolLM2Test(LlamaTest):
    def perplexity(self, weights, device, flash):
        result = self.llama(
            *("perplexity", "-m", model(weights), "-f", TEXT, "-c", 256, "--chunks", 4, "-v"),
            *("-dev", device, "-fa", flash),
            **self.variables(),
        )
        if device == "BP0":
            self.assertEqual(set(re.findall(r"graph splits = (.*)", result.stderr)), {"2"})
        return float(re.search(r"Final estimate: PPL = (\S+)", result.stderr)[1])

    def test_perplexity_is_that_of_ggml(self):
        for weights, bound in (("F16", 0.002), ("Q8_0", 0.02), ("Q4_0", 0.02), ("Q4_K_M", 0.02)):
            theirs = self.perplexity(weights, "none", "off")
            for flash in ("on", "off"):
                with self.subTest(weights=weights, flash=flash):
                    ours = self.perplexity(weights, "BP0", flash)
                    print(f"\n{weights}, flash attention {flash}: {ours} beside {theirs}", end=" ")
                    self.assertLess(abs(ours / theirs - 1), bound)

    def test_the_plugin_of_backplane_new_generates_what_the_cpu_does(self):
        variables = self.variables("acme", 'op_fallback = "allow"') | self.new_plugin()
        text = self.generate(model("Q8_0"), **variables).stdout
        self.assertEqual(text, self.generate(model("Q8_0"), **self.variables()).stdout)

    def test_the_server_answers_two_requests_at_once(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        server = self.start(
            *(WORK / "llama/bin/llama-server", "-m", model("Q8_0"), "-dev", "BP0", "-np", 2),
            *("-c", 1024, "--host", "127.0.0.1", "--port", port),
            **self.variables(),
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def ask(path, body=None):
            data = body and json.dumps(body).encode()
            with opener.open(f"http://127.0.0.1:{port}/{path}", data, timeout=100) as answer:
                return json.load(answer)

        def complete(prompt):
            options = {"n_predict": 200, "temperature": 0, "ignore_eos": True}
            return ask("completion", {"prompt": prompt, **options})

        for _ in range(600):
            self.assertIsNone(server.poll())
            try:
                ask("health")
                break
            except OSError:
                time.sleep(0.1)
        with ThreadPoolExecutor() as pool:
            prompts = ["The capital of France is", "One, two, three, four,"]
            answers = [pool.submit(complete, prompt) for prompt in prompts]
            while not all(slot["is_processing"] for slot in ask("slots")):
                self.assertFalse(all(answer.done() for answer in answers), "they took turns")
        self.assertIn("Paris", answers[0].result()["content"])
        self.assertIn("five, six", answers[1].result()["content"])
