"""The manual's C++ and TOML, and its links. walkthrough.py runs its shell and CMake,
tests/python its Python, and tests/sdk/new_test.py the steps of plugins.md."""

import json
import os
import re

import contract
import tomllib
from manual import PAGES, snippets
from programs import BUILD, SOURCE, ProgramTest

# The header that a page's snippets need, and the plugin without which it may be missing.
NATIVE = {"cuda.md": ("cublas_v2.h", "cuda"), "opencl.md": ("CL/cl.h", "opencl")}


class ManualTest(ProgramTest):
    def test_each_snippet_is_of_a_kind_that_is_tested(self):
        kinds = {snippet.language for snippet in snippets()}
        self.assertEqual(kinds, {"", "cmake", "cpp", "python", "sh", "toml"})
        fences = sum(page.read_text().count("```") for page in PAGES)
        self.assertEqual(fences, 2 * len(list(snippets())))

    def test_the_cpp_compiles(self):
        head, functions = [f'#include "{SOURCE}/tests/docs/context.hpp"'], []
        for page, line, note, _, code in snippets("cpp"):
            if page == "plugins.md":
                self.assertTrue(note, "new_test.py takes only those that say where they go")
                continue
            if page in NATIVE:
                header, plugin = NATIVE[page]
                if not (BUILD / f"lib/backplane/libbackplane_{plugin}.so").exists():
                    continue
                head.append(f"#include <{header}>")
            head += re.findall(r"^#include.*", code, re.MULTILINE)
            body = re.sub(r"^#include.*", "", code, flags=re.MULTILINE)
            functions.append(f'void f{len(functions)}() {{\n#line {line} "{page}"\n{body}}}')
        self.assertGreater(len(functions), 10)
        self.run_program(
            *(os.environ["BACKPLANE_CXX"], "-std=c++20", "-fsyntax-only", "-Werror"),
            *(f"-I{SOURCE}/framework/include", f"-I{SOURCE}/plugins/opencl/include"),
            *(f"-isystem{path}" for path in os.environ["CUDA_INCLUDES"].split(":") if path),
            "-DCL_TARGET_OPENCL_VERSION=120",
            self.write("snippets.cpp", "\n".join(head + functions)),
        )

    def test_the_c_header_and_the_table_of_ops_are_those_of_the_definitions(self):
        listing = self.run_program(BUILD / "bin/backplane", "ops", "cpu", "--json").stdout
        for file, text in contract.files(json.loads(listing)["ops"]).items():
            self.assertEqual(file.read_text(), text, f"run tests/docs/contract.py {BUILD}")

    def test_the_toml_loads(self):
        for snippet in snippets("toml"):
            if snippet.note == "file: pyproject.toml":
                self.assertIn(
                    "backplane.plugins", tomllib.loads(snippet.code)["project"]["entry-points"]
                )
                continue
            config = self.write("app.toml", snippet.code)
            answer = self.run_program(BUILD / "bin/backplane", "explain", "--config", config)
            self.assertIn("Selected: cpu:0", answer.stdout)

    def test_each_link_leads_to_a_file_and_a_heading(self):
        for page in PAGES:
            for path, anchor in re.findall(
                r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()
            ):
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                        slugs = [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
                        self.assertIn(anchor, slugs)
        listed = (SOURCE / "README.md").read_text()
        self.assertEqual([page for page in PAGES[1:] if f"(docs/{page.name})" not in listed], [])
