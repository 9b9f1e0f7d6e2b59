"""llama.cpp's own test-backend-ops, which compares each op with ggml's CPU backend."""

import re

from llama import WHOLE, WORK, LlamaTest

# Each op that the backend takes, without the cases that take seconds.
SMALL = r"^(?!.*([=,[]\d{4}|hsk=(?!64,|80,)|kv=512|nb=(32|75)|n=(129|512),|m=512,))"


class OpsTest(LlamaTest):
    def test_backend_ops(self):
        part = () if WHOLE else ("-p", SMALL)
        result = self.run_program(WORK / "test-backend-ops", "-b", "BP0", *part, **self.variables())
        # It also exits with 0 if there is no such device.
        passed, ran = re.search(r"(\d+)/(\d+) tests passed", result.stdout).groups()
        print(f"{passed} passed ", end="", flush=True)
        self.assertEqual(passed, ran)
        self.assertGreaterEqual(int(passed), 3000 if WHOLE else 2000)
