import json
import shutil

from programs import BUILD, ProgramTest


class RelocationTest(ProgramTest):
    def test_plugins_are_found_whatever_the_folder_of_libraries_is_called(self):
        program = self.folder / "prefix/bin/backplane"
        program.parent.mkdir(parents=True)
        shutil.copy(BUILD / "bin/backplane", program)
        (self.folder / "link").symlink_to(program)
        for name in ("lib64", "lib/x86_64-linux-gnu"):
            libraries = self.folder / "prefix" / name
            (libraries / "backplane").mkdir(parents=True)
            shutil.copy(BUILD / "lib/libbackplane.so.1", libraries)
            answer = self.run_program("./link", "explain", status=1, LD_LIBRARY_PATH=libraries)
            self.assertIn(f"libbackplane_cpu.so in {libraries}/backplane", answer.stdout)
            shutil.copy(BUILD / "lib/backplane/libbackplane_cpu.so", libraries / "backplane")
            answer = self.run_program("./link", "explain", "--json", LD_LIBRARY_PATH=libraries)
            self.assertEqual(json.loads(answer.stdout)["selected"], "cpu:0")
