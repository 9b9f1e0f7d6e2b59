import os
import re
import shlex

from programs import BUILD, SOURCE, ProgramTest

LIBDIR = os.environ["BACKPLANE_LIBDIR"]


class InstallTest(ProgramTest):
    def install_and_move(self):
        self.run_program("cmake", "--install", BUILD, "--prefix", self.folder / "first")
        return (self.folder / "first").rename(self.folder / "moved here")

    def exports(self, library):
        listing = self.run_program("nm", "-DC", "--defined-only", library).stdout
        return [line.split(maxsplit=2)[2].partition("@")[0] for line in listing.splitlines()]

    def test_an_outside_project_builds_and_runs_against_a_moved_install(self):
        prefix = self.install_and_move()
        self.run_program(
            *("cmake", "-S", SOURCE / "tests/sdk/outside", "-B", "out"),
            f"-DCMAKE_PREFIX_PATH={prefix}",
            f"-DPLUGIN_SOURCE={SOURCE}/tests/support/plugins/lively.cpp",
        )
        self.run_program("cmake", "--build", "out", "--parallel", 2)
        self.assertEqual(self.run_program("out/host").stdout, "cpu:0 9\n")
        for file in (
            "out/host",
            prefix / LIBDIR / "libbackplane.so",
            prefix / "bin/backplane-fashion",
        ):
            needed = self.run_program("ldd", file).stdout
            self.assertNotRegex(needed, r"dnnl|libcu|gomp|hwy|boost|spdlog|fmt|not found")
        self.assertNotIn(
            "libbackplane", self.run_program("ldd", "out/libbackplane_outside.so").stdout
        )
        self.assertEqual(self.exports("out/libbackplane_outside.so"), ["backplane_plugin_entry"])

        result = self.run_program("out/logging_host", BACKPLANE_PLUGIN_PATH="out")
        self.assertEqual(result.stdout, "mine: the host and outside, true\n")
        self.assertRegex(result.stderr, "^backplane: warning: using outside:0, and not nope")

    def test_the_c_example_builds_with_pkg_config_and_is_clean_under_asan(self):
        libraries = self.install_and_move() / LIBDIR
        words = ("pkg-config", "--cflags", "--libs", "backplane")
        flags = self.run_program(*words, PKG_CONFIG_PATH=libraries / "pkgconfig").stdout
        self.run_program(
            *("gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsanitize=address"),
            *(SOURCE / "sdk/examples/hello.c", *shlex.split(flags), "-o", "hello"),
        )
        variables = {"LD_LIBRARY_PATH": libraries, "ASAN_OPTIONS": "intercept_tls_get_addr=0"}
        result = self.run_program("./hello", **variables)
        self.assertEqual((result.stdout, result.stderr), ("cpu:0: 0.5 4.5 25.5 4.5\n", ""))
        result = self.run_program("./hello", "nope", status=1, **variables)
        self.assertRegex(result.stderr, r'^hello: cannot open "nope"[^=]*$')

    def test_a_plugin_that_lacks_a_library_says_what_to_install(self):
        prefix = self.install_and_move()
        plugin = prefix / LIBDIR / "backplane/libbackplane_cpu.so"
        plugin.write_bytes(re.sub(rb"libdnnl\.so\.\d", b"libdnnl.so.0", plugin.read_bytes()))
        answer = self.run_program(prefix / "bin/backplane", "explain", "cpu", status=1).stdout
        self.assertRegex(answer, r"install libdnnl\.so\.0, .*apt install libdnnl0\)")

    def test_a_moved_program_finds_its_plugins_through_a_symlink(self):
        prefix = self.install_and_move()
        link = self.folder / "link"
        link.symlink_to(prefix / "bin/backplane")
        self.assertIn(f"{prefix}/{LIBDIR}/backplane/", self.run_program(link, "devices").stdout)
        (prefix / LIBDIR / "backplane").rename(prefix / "elsewhere")
        answer = self.run_program(link, "explain", status=1).stdout
        self.assertIn(f"looked for libbackplane_cpu.so in {prefix}/{LIBDIR}/backplane", answer)

    def test_a_probe_that_cannot_start_is_a_reason_and_the_cpu_works_on(self):
        prefix = self.install_and_move()
        (prefix / LIBDIR / "backplane/backplane-probe").unlink()
        answer = self.run_program(
            prefix / "bin/backplane",
            "explain",
            "toy,cpu",
            BACKPLANE_PLUGIN_PATH=BUILD / "tests/plugins",
        ).stdout
        self.assertRegex(
            answer, "Selected: cpu:0(?s:.*)backplane-probe.*cannot start.*plugins.trusted"
        )

    def test_only_the_public_api_is_exported_and_no_test_file_is_installed(self):
        prefix = self.install_and_move()
        for plugin in (prefix / LIBDIR / "backplane").glob("lib*"):
            self.assertRegex(plugin.name, r"^libbackplane_(cpu|cuda|opencl)\.so$")
            self.assertEqual(self.exports(plugin), ["backplane_plugin_entry"])
            self.assertNotRegex(self.run_program("ldd", plugin).stdout, "libbackplane|libcu")
        public = re.compile(
            r"typeinfo (name )?for backplane::Error$|backplane::detail::(retain|release)\("
            r"|backplane::detail::(traced|math_functions|set_interruption_check)\(|bp_\w+$"
            r"|backplane::(?!detail::)|BACKPLANE_1(\.\d+)?$"
        )
        exports = self.exports(prefix / LIBDIR / "libbackplane.so")
        self.assertEqual([name for name in exports if not public.match(name)], [])

    def test_it_configures_without_a_cuda_toolkit_clblast_or_mpi_and_says_so(self):
        result = self.run_program(
            *("cmake", "-S", SOURCE, "-B", "plain", "-DBUILD_TESTING=OFF"),
            "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON",
            "-DCMAKE_DISABLE_FIND_PACKAGE_CLBlast=ON",
            "-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON",
        )
        self.assertIn("Leaving out the CUDA plugin: no CUDA toolkit", result.stdout)
        self.assertIn("Leaving out the OpenCL plugin: ", result.stdout)
        self.assertIn("Leaving out the MPI example: ", result.stdout)
