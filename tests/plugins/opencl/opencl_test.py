"""The OpenCL plugin, on PoCL and Oclgrind. PoCL keeps its compiled kernels in its usual cache."""

import itertools
import json
import os
import re
import shutil
import unittest
from pathlib import Path

from programs import BUILD, CLIPPED, SOURCE, ProgramTest

CLI = BUILD / "bin/backplane"
SANITIZERS = os.environ.get("BACKPLANE_SANITIZE", "")
POCL = Path("/etc/OpenCL/vendors/pocl.icd")
OCLGRIND = "/usr/lib/oclgrind/liboclgrind-rt-icd.so"
# Of the conformance suite. The whole compiles kernels for every op and dtype, which takes minutes.
PARTS = (
    *("Listing.", "Context.", "Extension.", "Errors.", "Allocate.", "Transfer.", "Memset."),
    *("Pinned.", "Memory", "Peer", "Queue", "Fence.", "Prepare.", "Launch.", "HostBuffer."),
    *("Stream.", "Event.", "HostTask.", "Failure.", "Module.", "Matmul.Large", "Map.Load"),
    *("Scan.Shapes", "Sort.Shapes", "Scatter.Index"),
)


class OpenCLTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.assertTrue(POCL.exists(), "install pocl-opencl-icd: sdk/dependencies.sh tests")
        self.drivers = self.write("drivers/pocl.icd", POCL.read_text()).parent

    def output_of(self, *command, **options):
        return self.run_program(*command, OCL_ICD_VENDORS=self.drivers, **options).stdout

    def json_of(self, *command, **options):
        return json.loads(self.output_of(*command, "--json", **options))

    def json_of_kernels(self, *command):
        """PoCL's compiler leaks, so only a second run, from its cache, looks for leaks."""
        if "address" in SANITIZERS:
            self.output_of(*command, LSAN_OPTIONS="detect_leaks=0")
        return self.json_of(*command)

    def backend(self, program=CLI, **options):
        listing = self.json_of(program, "devices", **options)
        return next(backend for backend in listing["backends"] if backend["name"] == "opencl")

    def test_it_conforms_and_no_op_falls_back(self):
        filters = [word for part in PARTS for word in ("--filter", part)]
        report = self.json_of_kernels(CLI, "check", "opencl", "--no-op-table", *filters)
        self.assertEqual((report["failures"], report["fell_back"]), ([], 0))
        self.assertIn("Matmul.Large", report["passes"])
        self.assertIn("Module.RefusesWrongLaunches", report["passes"])

    def test_a_hosts_op_gives_the_cpus_result(self):
        output = self.output_of(
            BUILD / "bin/backplane-custom-op", "opencl", LSAN_OPTIONS="detect_leaks=0"
        )
        self.assertEqual(output, f"opencl:0: {CLIPPED} (0 fallbacks)\n")

    def test_a_trace_has_the_devices_own_times_and_the_validator_finds_nothing(self):
        self.output_of(
            BUILD / "bin/backplane-custom-op",
            "opencl",
            BACKPLANE_TRACE="trace.json",
            BACKPLANE_VALIDATE=1,
            LSAN_OPTIONS="detect_leaks=0",
        )
        slices = [
            one for one in json.loads((self.folder / "trace.json").read_text()) if one["ph"] == "X"
        ]
        self.assertIn("clip", [one["name"] for one in slices])
        for one, following in itertools.pairwise(slices):
            self.assertNotIn("timing", one["args"])
            self.assertLessEqual(one["ts"] + one["dur"], following["ts"] + 0.01)

    def test_the_mlp_trains_as_on_the_cpu_with_no_fallback(self):
        train = (BUILD / "bin/backplane-fashion", "--data", self.write_dataset(), "--seed", 1)
        ours = self.json_of_kernels(*train, "--model", "mlp", "--device", "opencl")
        cpus = self.json_of(*train, "--model", "mlp", "--device", "cpu")
        self.assertEqual((ours["device"], ours["fallbacks"]), ("opencl:0", 0))
        self.assertEqual(len(ours["epochs"]), 2)
        for our, cpu in zip(ours["epochs"], cpus["epochs"], strict=True):
            self.assertAlmostEqual(our["loss"], cpu["loss"], delta=1e-5)
            self.assertEqual(our["test_accuracy"], cpu["test_accuracy"])

    def test_auto_passes_pocl_over(self):
        answer = self.json_of(CLI, "explain", "auto")
        self.assertEqual(answer["selected"], "cpu:0")
        (pocl,) = (one for one in answer["candidates"] if one["device"] == "opencl:0")
        self.assertIn("view of the CPU", str(pocl))

    def test_no_device_and_no_driver_each_give_their_reason(self):
        backend = self.backend(POCL_DEVICES="none")
        self.assertEqual(backend["status"], "unavailable")
        self.assertIn("Portable Computing Language: the driver found no device", backend["reason"])
        (self.drivers / "pocl.icd").unlink()
        backend = self.backend()
        self.assertEqual(backend["status"], "unavailable")
        self.assertIn("no OpenCL driver is installed", backend["reason"])
        self.assertIn(str(self.drivers), backend["reason"])

    def test_a_driver_that_does_not_load_is_named_with_the_cause(self):
        self.write("drivers/pocl.icd", "libvanished_driver.so\n")
        backend = self.backend()
        self.assertEqual(backend["status"], "unavailable")
        self.assertRegex(backend["reason"], "pocl.icd does not load: libvanished_driver.so: cannot")

    def test_a_failed_build_is_tried_once_and_its_ops_fall_back_with_the_log(self):
        result = self.run_program(
            *(BUILD / "bin/backplane-fashion", "--data", self.write_dataset()),
            *("--model", "mlp", "--device", "opencl"),
            OCL_ICD_VENDORS=self.drivers,
            POCL_EXTRA_BUILD_FLAGS="-Dget_global_id=1",
            LSAN_OPTIONS="detect_leaks=0",
        )
        self.assertRegex(result.stderr, r"(?s)CL_BUILD_PROGRAM_FAILURE \(-11\).*error")
        # PoCL's compiler prints this for each build. One for each shape would make twice as many.
        self.assertIn(len(re.findall(r"errors? generated", result.stderr)), range(1, 17))

    def build(self, source, prefix):
        self.run_program(
            "cmake",
            "-S",
            source,
            "-B",
            source.name,
            f"-DCMAKE_PREFIX_PATH={prefix}",
            "-DBACKPLANE_UNITY_BUILD=ON",
        )
        self.run_program("cmake", "--build", source.name, "--parallel", 2)

    @unittest.skipIf(SANITIZERS, "a sanitized library is not installed")
    def test_it_builds_on_an_install_alone_and_serves_a_native_host(self):
        prefix = self.folder / "prefix"
        self.run_program("cmake", "--install", BUILD, "--prefix", prefix)
        next(prefix.rglob("libbackplane_opencl.so")).unlink()
        self.build(shutil.copytree(SOURCE / "plugins/opencl", self.folder / "a/plugin"), prefix)
        self.build(SOURCE / "tests/plugins/opencl/outside", prefix)
        plugin = {"BACKPLANE_PLUGIN_PATH": self.folder / "plugin"}

        for scene, expected in (
            ("failure", "^lost: .*queued OpenCL work failed"),
            ("oblong", "^0 wrong, 1 scratch\n$"),
            ("limit", "^0 wrong, 0 scratch\n$"),
            ("share", "^1 4 9\n1 16 81\n$"),
            ("wrong", "8 bytes, and not 9\n.*out of order\n(.*another OpenCL context.*\n){2}$"),
            ("gate", "^pending 9\n$"),
            ("large", "^0 wrong, 1 scratch\n$"),
            ("full", "^out of memory, then 7\n$"),
            ("fork", "(?s)OpenCL was started before fork.*\ncpu:0\n$"),
        ):
            with self.subTest(scene):
                self.assertRegex(self.output_of("outside/host", scene, **plugin), expected)

        rows = "^{0} 8192\n{0} 16384\n{0} 0.000244141\n$"
        embedded = self.folder / "outside/libembedded_claim.so"
        for scene, variables, expected in (
            ("largest", {"POCL_MEMORY_LIMIT": 1}, "^0 missing\n$"),
            ("rows", {"POCL_MAX_WORK_GROUP_SIZE": 16}, rows.format("there")),
            ("rows", {"LD_PRELOAD": embedded}, rows.format(".*no 64-bit integers.*")),
        ):
            with self.subTest(scene, **variables):
                output = self.output_of("outside/host", scene, **plugin, **variables)
                self.assertRegex(output, expected)

        # It starts work only at a flush, aligns little, and reports any wrong access of a kernel.
        oclgrind = self.write("oclgrind/oclgrind.icd", OCLGRIND).parent
        for scene, expected in (
            ("start", "^5 at 0\n$"),
            ("rows", rows.format("there")),
            ("groups", "reqd_work_group_size is 8.*\n.*itself declares 8192\n$"),
        ):
            with self.subTest(scene, driver="Oclgrind"):
                result = self.run_program("outside/host", scene, OCL_ICD_VENDORS=oclgrind, **plugin)
                self.assertRegex(result.stdout, expected)
                self.assertEqual(result.stderr, "")

        with self.subTest("one failing platform does not hide another"):
            self.write("drivers/failing.icd", f"{self.folder}/outside/libfailing_driver.so\n")
            (device,) = self.backend(prefix / "bin/backplane", **plugin)["devices"]
            self.assertEqual((device["id"], device["type"]), ("opencl:0", "OpenCL"))
            (self.drivers / "pocl.icd").unlink()
            self.assertIn(
                "Failing: clGetDeviceIDs failed: CL_OUT_OF_RESOURCES (-5)",
                self.backend(prefix / "bin/backplane", **plugin)["reason"],
            )
