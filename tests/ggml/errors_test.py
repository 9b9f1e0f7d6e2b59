"""Whatever goes wrong, llama.cpp gets an error status and a message, and no signal."""

import shutil

from llama import WORK, LlamaTest
from programs import SOURCE

LOSES_THE_DEVICE = """
    static long copies = 0;
    if (++copies > std::atol(std::getenv("COPIES")))
      throw backplane::Error(backplane::ErrorCode::device_lost, "it fell off the bus");
    std::memcpy("""


class ErrorsTest(LlamaTest):
    def test_a_ggml_of_another_layout_is_refused(self):
        # The backend is built for a ggml whose buffers have one more function.
        for part in ("CMakeLists.txt", "src/ggml-backend-impl.h"):
            text = (WORK / "source/ggml" / part).read_text()
            text = text.replace("GGML_VERSION_MINOR 13", "GGML_VERSION_MINOR 99")
            text = text.replace(
                "struct ggml_backend_buffer_i {", "struct ggml_backend_buffer_i { void (*more)();"
            )
            self.write(f"other/{part}", text)
        shutil.copytree(WORK / "source/ggml/include", self.folder / "other/include")
        shutil.copytree(SOURCE / "sdk/hosts/ggml", self.folder / "backend")
        self.build(
            "backend", f"-DGGML_SOURCE_DIR={self.folder / 'other'}", "-DCMAKE_BUILD_TYPE=None"
        )
        backend = self.folder / "backend/build/libggml-backplane.so"
        result = self.llama("completion", "--list-devices", GGML_BACKEND_PATH=backend)
        self.assertRegex(
            result.stderr, r"built for ggml 0\.99\.1, but this program has ggml 0\.12\.0"
        )
        self.assertNotIn("BP0", result.stdout)

    def test_a_device_that_cannot_be_opened_is_not_listed(self):
        result = self.llama("completion", "--list-devices", **self.variables("nonesuch"))
        self.assertRegex(result.stderr, "cannot start: .*nonesuch")
        self.assertNotIn("BP0", result.stdout)
        self.assertIn(
            "BP0: cpu:0", self.llama("completion", "--list-devices", **self.variables()).stdout
        )

    def test_out_of_memory(self):
        model = self.tiny_model("llama", "F16")
        variables = self.variables(settings='backend.cpu.memory_limit = "1MiB"')
        result = self.generate(model, "--no-mmap", status=1, **variables)
        self.assertRegex(result.stderr, "cannot allocate a buffer: .*memory_limit")

    def test_a_lost_device_and_a_forbidden_fallback(self):
        model = self.tiny_model("llama", "Q8_0")
        plugin = self.new_plugin(lambda text: text.replace("std::memcpy(", LOSES_THE_DEVICE, 1))
        variables = self.variables("acme", 'op_fallback = "allow"')
        for copies, doing in ((5, "write a tensor"), (500, "compute a graph")):
            result = self.generate(model, status=1, COPIES=copies, **variables, **plugin)
            self.assertRegex(result.stderr, f"cannot {doing}: .*it fell off the bus")
        result = self.generate(model, status=1, COPIES=10**9, **self.variables("acme"), **plugin)
        self.assertRegex(result.stderr, 'cannot compute a graph: .*op_fallback is "error"')
