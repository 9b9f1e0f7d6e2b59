"""`backplane new`, and each step of docs/plugins.md, against an install."""

import re

from programs import SOURCE
from projects import ProjectTest

# The guide's queue starts a thread for each copy, too many for the ops that fall back.
STEP_CASES = [
    f"--filter={part}"
    for part in ("Queue", "Fence", "Event", "Stream", "Prepare", "Launch", "Graph")
]
STEP_CASES += ["--filter=Elementwise.OddShapes_f32", "--filter=Op.relu"]


def guide_steps():
    """Each section's snippets, with where the guide puts them."""
    sections = (SOURCE / "docs/plugins.md").read_text().split("\n### ")
    found = (re.findall(r"<!-- (.*?) -->\n```cpp\n(.*?)```", text, re.DOTALL) for text in sections)
    return [snippets for snippets in found if snippets]


def edited(source, place, code):
    if place == "above the class":
        return source.replace("class AcmeContext", code + "class AcmeContext")
    end = source.rindex("};\n")
    if place == "in the class":
        return source[:end] + code + source[end:]
    # The member to replace is the last one.
    member = "KernelRow" if place.endswith("the table") else f" {place.split()[-1]}("
    start = source.rindex("\n", 0, source.rindex(member))
    return source[: start + 1] + code + source[end:]


class NewTest(ProjectTest):
    def test_a_c_project_conforms_and_trains(self):
        self.run_program(self.cli, "new", "int_2", "--lang", "c")
        self.assertIn("libbackplane_int_2.so", (self.folder / "int_2/README.md").read_text())
        self.build("int_2")
        self.assertGreater(self.check("int_2")["passed"], 20)
        self.expect_the_cpus_losses("int_2")

    def test_a_cpp_project_conforms_at_each_step_of_the_guide(self):
        self.run_program(self.cli, "new", "acme")
        file = self.folder / "acme/acme.cpp"
        self.assertLessEqual(len(file.read_text().splitlines()), 100)
        self.build("acme")
        self.assertGreater(self.check("acme")["passed"], 20)
        passed = [self.check("acme", *STEP_CASES)["passed"]]
        self.expect_the_cpus_losses("acme")

        source = "#include <functional>\n#include <future>\n" + file.read_text()
        for snippets in guide_steps():
            for place, code in snippets:
                if place == "host":
                    self.add_host(code)
                else:
                    source = edited(source, place, code)
            file.write_text(source)
            self.build("acme")
            passed.append(self.check("acme", *STEP_CASES)["passed"])
        # The queue and the op each turn skips into passes.
        self.assertEqual(len(passed), 4)
        self.assertTrue(passed[0] < passed[1] < passed[2] <= passed[3], passed)
        self.expect_the_cpus_losses("acme")
        result = self.run_program("acme/build/host", BACKPLANE_PLUGIN_PATH="acme/build")
        self.assertEqual(result.stdout, "-1 3 ")

    def add_host(self, code):
        start = "#include <backplane/backplane.hpp>\n#include <iostream>\nnamespace bp = backplane;"
        self.write("acme/host.cpp", f"{start}\nint main() {{\n{code}}}\n")
        with (self.folder / "acme/CMakeLists.txt").open("a") as lists:
            lists.write("add_executable(host host.cpp)\n")
            lists.write("target_link_libraries(host Backplane::backplane)\n")

    def test_it_refuses_bad_names_and_overwrites_nothing(self):
        kept = self.write("taken/README.md", "mine")
        for arguments in (
            ["Acme"],
            ["a-b"],
            ["../up"],
            ["9"],
            ["gpu"],
            [""],
            ["taken"],
            ["a", "--lang", "go"],
            ["a", "--lang", "c", "--kernels"],
        ):
            self.assertNotEqual(self.run_program(self.cli, "new", *arguments, status=2).stderr, "")
        self.assertEqual(kept.read_text(), "mine")
        self.assertEqual({path.name for path in self.folder.iterdir()}, {"taken", "the prefix"})
