"""The .deb and the .tar.gz, unpacked anywhere; and Backplane as a part of a host's build."""

import json
import os
import shlex
import shutil
import unittest

from programs import BUILD, SOURCE, ProgramTest

LIBDIR = os.environ["BACKPLANE_LIBDIR"]
HOST = SOURCE / "tests/sdk/outside/host.cpp"


class PackageTest(ProgramTest):
    def pack(self, generator, pattern):
        self.run_program(
            "cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", self.folder
        )
        (package,) = self.folder.glob(pattern)
        return package

    @unittest.skipUnless(shutil.which("dpkg-shlibdeps"), "it needs dpkg-dev")
    def test_the_deb_names_what_it_needs_and_its_example_trains(self):
        package = self.pack("DEB", "backplane_1.*.deb")
        needs = self.run_program("dpkg-deb", "--field", package, "Depends").stdout
        self.assertIn("libdnnl", needs)
        self.assertNotRegex(needs, "cuda|cublas|mpi|boost|spdlog")
        self.run_program("dpkg-deb", "--raw-extract", package, "root")
        self.assertIn("libbackplane 1 ", (self.folder / "root/DEBIAN/shlibs").read_text())
        result = self.run_program(
            "root/usr/bin/backplane-fashion", "--data", self.write_dataset(640), "--json"
        )
        self.assertGreater(json.loads(result.stdout)["epochs"][-1]["test_accuracy"], 0.5)

    def test_a_host_builds_with_pkg_config_against_the_tarball(self):
        shutil.unpack_archive(self.pack("TGZ", "backplane-1.*.tar.gz"), self.folder / "here")
        (libraries,) = self.folder.glob(f"here/*/{LIBDIR}")

        def ask(*question):
            path = libraries / "pkgconfig"
            return self.run_program("pkg-config", *question, "backplane", PKG_CONFIG_PATH=path)

        flags = shlex.split(ask("--cflags", "--libs").stdout)
        self.run_program(os.environ["BACKPLANE_CXX"], "-std=c++20", HOST, *flags, "-o", "host")
        self.assertEqual(self.run_program("./host", LD_LIBRARY_PATH=libraries).stdout, "cpu:0 9\n")
        self.assertEqual(
            ask("--modversion").stdout,
            self.run_program(BUILD / "bin/backplane", "--version").stdout,
        )
        self.assertIn("libbackplane_cpu.so", os.listdir(ask("--variable=plugindir").stdout.strip()))

    def configure_host(self, before):
        self.write(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.25)\nproject(Host CXX)\n"
            f'{before}\nadd_subdirectory("{SOURCE}" backplane)\n'
            f'add_executable(host "{HOST}")\nadd_executable(plain "{HOST}")\n'
            "target_link_libraries(host PRIVATE Backplane::backplane)\n",
        )
        self.write("out/.cmake/api/v1/query/codemodel-v2", "")
        self.run_program("cmake", "-S", ".", "-B", "out")
        replies = self.folder.glob("out/.cmake/api/v1/reply/target-*.json")
        return {target["name"]: target for target in (json.loads(f.read_text()) for f in replies)}

    def test_as_a_subproject_it_adds_no_tests_and_leaves_the_hosts_flags_alone(self):
        targets = self.configure_host("option(BUILD_TESTING mine ON)\nenable_testing()")

        def flags(name):
            fragments = targets[name]["compileGroups"][0].get("compileCommandFragments", [])
            return " ".join(fragment["fragment"] for fragment in fragments)

        self.assertEqual(flags("plain"), "")
        self.assertIn(flags("host"), ("-std=gnu++20", ""))
        self.assertIn("-O3", flags("backplane_cpu"))
        self.assertEqual(
            {name for name in targets if not name.startswith("backplane")}, {"host", "plain"}
        )
        self.assertNotIn("backplane_cli", targets)
        needed = {entry["id"] for entry in targets["backplane"]["dependencies"]}
        self.assertIn(targets["backplane_cpu"]["id"], needed)
        self.assertIn("Total Tests: 0", self.run_program("ctest", "--test-dir", "out", "-N").stdout)
        cache = (self.folder / "out/CMakeCache.txt").read_text()
        self.assertIn("BUILD_TESTING:BOOL=ON\n", cache)
        self.assertIn("CMAKE_BUILD_TYPE:STRING=\n", cache)
        self.assertEqual(list(self.folder.glob("out/CPack*")), [])
