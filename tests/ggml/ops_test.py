"""llama.cpp's own test-backend-ops, which compares each op with ggml's CPU backend."""

import re

from llama import HAS_GPU, WHOLE, WORK, LlamaTest

# Each op that the backend takes, without the cases that take seconds.
SMALL = r"^(?!.*([=,[]\d{4}|hsk=(?!64,|80,)|kv=512|nb=(32|75)|n=(129|512),|m=512,))"


class OpsTest(LlamaTest):
    def check(self, device, least, *part):
        command = (WORK / "test-backend-ops", "-b", "BP0", *part)
        result = self.run_program(*command, **self.variables(device))
        # It also exits with 0 if there is no such device.
        passed, ran = re.search(r"(\d+)/(\d+) tests passed", result.stdout).groups()
        print(f"{passed} passed ", end="", flush=True)
        self.assertEqual(passed, ran)
        self.assertGreaterEqual(int(passed), least)

    def test_backend_ops(self):
        self.check("cpu", *((3000,) if WHOLE else (2000, "-p", SMALL)))

    def test_products_and_attention_on_cuda(self):
        if not HAS_GPU:
            self.skipTest("the stand-in would take too long")
        self.check("cuda", 100, "-o", "MUL_MAT,MUL_MAT_ID,FLASH_ATTN_EXT", "-p", SMALL)
