"""What the tests of the ggml backend share. run.sh has set up build-ggml/."""

import os
import subprocess

import tiny_models
from programs import BUILD, SOURCE, ProgramTest

WORK = SOURCE / "build-ggml"
PREFIX = WORK / "backplane"
BACKEND = PREFIX / "lib/libggml-backplane.so"
WHOLE = os.environ.get("GGML_TESTS") == "whole"
HAS_GPU = os.path.exists("/dev/nvidiactl")


class LlamaTest(ProgramTest):
    def variables(self, device="cpu", settings='op_fallback = "error"'):
        """The environment that makes that device BP0."""
        more = {}
        if device == "opencl":
            more["OCL_ICD_VENDORS"] = "/etc/OpenCL/vendors"
        elif device == "cuda":
            more["CUDA_VISIBLE_DEVICES"] = "0"
            if not HAS_GPU:
                settings += f'\nbackend.cuda.library_path = "{BUILD / "tests/cuda_standin"}"'
        config = self.write("config.toml", f'device = "{device}"\n{settings}\n')
        return {"GGML_BACKEND_PATH": BACKEND, "BACKPLANE_CONFIG": config, **more}

    def llama(self, program, *arguments, **options):
        options["LD_PRELOAD"] = WORK / "flush_log.so"
        return self.run_program(WORK / f"llama/bin/llama-{program}", *arguments, **options)

    def generate(self, model, *arguments, device="BP0", **options):
        return self.llama(
            *("completion", "-m", model, "-dev", device, "-c", 256, "--temp", 0, "-n", 12),
            *("-no-cnv", "--no-warmup", "-fit", "off", "-p", "The sky is", *arguments),
            **options,
        )

    def tiny_model(self, family, weights):
        full, model = self.folder / f"{family}.gguf", self.folder / f"{family}-{weights}.gguf"
        if not full.exists():
            tiny_models.write(full, family)
        if not model.exists():
            self.llama("quantize", full, model, weights)
        return model

    def new_plugin(self, edit=lambda source: source, options=()):
        """Builds the plugin that `backplane new` writes, and returns the variable that finds it."""
        self.run_program(PREFIX / "bin/backplane", "new", "acme", *options)
        self.write("acme/acme.cpp", edit((self.folder / "acme/acme.cpp").read_text()))
        self.build("acme")
        return {"BACKPLANE_PLUGIN_PATH": self.folder / "acme/build"}

    def build(self, project, *options):
        out = self.folder / project / "build"
        configure = ("cmake", "-S", project, "-B", out, f"-DCMAKE_PREFIX_PATH={PREFIX}", *options)
        self.run_program(*configure)
        self.run_program("cmake", "--build", out)

    def start(self, *command, **variables):
        """Starts a program, which ends with the test."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith("BACKPLANE_")}
        environment.update({name: str(value) for name, value in variables.items()})
        child = subprocess.Popen(
            [str(part) for part in command], env=environment, stderr=subprocess.DEVNULL
        )
        self.addCleanup(child.wait)
        self.addCleanup(child.kill)
        return child
