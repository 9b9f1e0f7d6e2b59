"""`backplane check`, proved on a plugin that has one fault at a time."""

import json
import os
import pty
import select
import shutil
import subprocess
from xml.etree import ElementTree

from programs import BUILD, ProgramTest

CLI = BUILD / "bin/backplane"
FLAWED = BUILD / "tests/plugins/libbackplane_flawed.so"
TOY = BUILD / "tests/plugins/libbackplane_toy.so"

# Each fault, the case that is named for it, and what that case must say.
FAULTS = {
    "unnamed_device": ("Listing.DescribesEachDevice", 'expected a name, got {name ""'),
    "unstable_listing": ("Listing.IsStable", "list_devices again"),
    "single_open": ("Context.OpensSeveralTimes", "got BP_FAILED (it is open already)"),
    "exact_settings_size": ("Context.TakesLongerStructs", "the settings have another size"),
    "any_extension": ("Extension.UnknownNameGivesNull", "expected null, got a table"),
    "silent_error": ("Errors.CarryAMessage", "expected a message, got none"),
    "ignored_error_size": ("Errors.RespectAShorterStruct", "past an error with room for 8 bytes"),
    "clobbered_output": ("Errors.ChangeNoOutput", "got a new memory"),
    "misaligned_allocation": ("Allocate.HasTheDeclaredAlignment", "64, got one that is 16 past"),
    "overlapping_allocations": ("Allocate.NeighboursDoNotOverlap", "its neighbours were written"),
    "out_of_memory_as_failure": ("Allocate.OutOfMemoryLeavesTheDeviceUsable", "got BP_FAILED"),
    "lost_after_out_of_memory": ("Allocate.OutOfMemoryLeavesTheDeviceUsable", "BP_DEVICE_LOST"),
    "short_copy": ("Transfer.MovesEveryByte", "to offset 0: byte 2 of"),
    "ignored_offset": ("Transfer.HonoursOffsets", "copy to the device of 1 bytes"),
    "copy_overrun": ("Transfer.DoesNotOverrun", "outside that range: byte 1 of"),
    "any_direction": ("Transfer.DeclinesUnknownDirection", "expected BP_UNSUPPORTED, got BP_OK"),
    "memset_of_whole_words": ("Memset.SetsExactlyItsRange", "at offset 1 to 0: byte 2 of"),
    "misaligned_pinned_memory": ("Pinned.IsAlignedTo64Bytes", "got one that is 16 past"),
    "swapped_memory_info": ("MemoryInfo.FreeIsWithinTotal", "1073741824 bytes free of 536870912"),
    "peer_copy_backwards": ("Peer.CopiesBetweenContexts", "of the destination: byte 1 of"),
    "shifted_import": ("MemoryImport.SharesTheHostsMemory", "of an allocation: byte 64 of"),
    "reordered_queue": ("Queue.RunsInOrder", "each copied out before the next"),
    "ignored_queue_wait": ("Queue.WaitOrdersTwoQueues", "on a queue that waits"),
    "early_event": ("Fence.PassesOnlyAfterItsWork", "says that their fence has passed"),
    "wait_returns_at_once": ("Fence.WaitBlocksUntilItHasPassed", "once fence_wait has returned"),
    "fence_stays_passed": ("Fence.CanBeRecordedAgain", "passed for time 2"),
    "lost_error": ("Fence.ReportsFailedWork", "expected BP_INVALID_ARGUMENT, got BP_OK"),
    "error_reported_once": ("Fence.ReportsAFailureEveryTime", "answer 2 about"),
    "sticky_error": ("Fence.KeepsAFailureToItself", "expected BP_OK, got BP_INVALID_ARGUMENT"),
    "time_runs_backwards": ("Fence.MeasuresTime", "got -0.000001 s"),
    "op_known_by_its_prefix": ("Prepare.DeclinesUnknownOp", "add_of_a_later_version"),
    "ignored_unknown_attribute": ("Prepare.DeclinesUnknownAttribute", "of_a_later_version = 1"),
    "ignored_extra_operand": ("Prepare.DeclinesExtraOperand", "fill with an unknown input 0"),
    "ignored_extra_scalar": ("Prepare.DeclinesExtraScalar", "fill with 2 scalars"),
    "ignored_lanes": ("Prepare.DeclinesUnknownDtype", "32 bits and 4 lanes"),
    "exact_op_size": ("Launch.TakesLongerStructs", "the op has another size"),
    "scratch_overrun": ("Launch.DoesNotOverrunItsScratch", "past the 8 bytes of scratch"),
    "kernel_overrun": ("Fill.WritesEveryElement_f32", "wrote outside the output"),
    "operand_offset_rounded_down": ("Copy.FollowsStrides_f32", "7, 1], aligned to 4, at byte"),
    "ignored_counter": ("Random.DrawsFollowCallOrder", "called second: at [0] got"),
    "wrong_transposition": ("Matmul.ShapesAndStrides_f32", "b: input f32 [9, 11] strides [1, 9]"),
    "ignored_activation": ("Matmul.BiasAndActivation_f32", "activation 1: at"),
    "ignored_beta": ("Matmul.AlphaAndBeta_f32", "beta 1.000000"),
    "packs_out_of_order": ("Constant.Matmul_f32", "of two constants"),
    "capture_loses_its_last_call": ("Graph.ReplayRereadsMemory", "replay 2: byte 0"),
    "capture_runs_its_work": ("Graph.ReplaysOpsAndKeepsTheirMemory", "expected 135"),
    "capture_loses_failures": ("Graph.ReportsAFailureAndGoesOn", "nothing was thrown"),
    "stays_current": ("Current.ScopeRestoresTheDevice", "after the scope"),
}
# It is the one case that the plugin crashes, hangs or exits in.
HARMED = "Extension.UnknownNameGivesNull"


def messages(entries):
    return {entry["name"]: entry["message"] for entry in entries}


class CheckTest(ProgramTest):
    def command(self, fault, *filters, config=""):
        file = self.write("check.toml", f"{config}\nbackend.flawed.fault = '{fault}'")
        return [CLI, "check", FLAWED, "--config", file, *(f"--filter={part}" for part in filters)]

    def report(self, fault, *filters, status=1, config="", options=()):
        command = self.command(fault, *filters, config=config)
        return json.loads(self.run_program(*command, *options, "--json", status=status).stdout)

    def test_each_fault_is_caught_by_the_case_that_names_it(self):
        for fault, (case, words) in FAULTS.items():
            with self.subTest(fault):
                self.assertIn(words, messages(self.report(fault, case)["failures"])[case])

    def test_without_a_fault_those_cases_pass(self):
        cases = {case for case, _ in FAULTS.values()}
        report = self.report("", *cases, status=0)
        self.assertEqual(set(report["passes"]), cases)
        self.assertEqual(
            (report["passed"], report["failed"], report["skipped"]), (len(cases), 0, 0)
        )

    def test_a_crash_a_hang_or_an_exit_fails_one_case_and_the_rest_go_on(self):
        for fault, words, filters, options in (
            ("crash", "crashed with signal 6", ["Listing.IsStable"], []),
            ("exit", "exited with status 0", ["Listing.IsStable"], []),
            ("hang", "time limit of 5 s", [], ["--timeout", 5]),
        ):
            with self.subTest(fault):
                report = self.report(fault, *filters, HARMED, "Transfer.", options=options)
                (failure,) = report["failures"]
                self.assertEqual(failure["name"], HARMED)
                self.assertIn(words, failure["message"])
                self.assertEqual(report["passed"], len(filters) + 4)

    def test_a_lost_device_is_not_blamed_on_later_cases(self):
        report = self.report("lost_after_out_of_memory", "Allocate.OutOfMemory", "Transfer.")
        self.assertEqual((report["passed"], report["failed"]), (4, 1))

    def test_corruption_is_blamed_on_the_cases_before_the_crash(self):
        report = self.report("corruption", HARMED, "MemoryInfo.")
        self.assertEqual(report["passes"], [HARMED, "MemoryInfo.FreeIsWithinTotal"])
        (failure,) = report["failures"]
        self.assertEqual(failure["name"], "Process.SurvivesEarlierCases")
        self.assertRegex(failure["message"], f"in MemoryInfo.*signal 6.*\n.*: {HARMED}$")

    def test_a_crash_outside_any_case_is_a_failure(self):
        for fault, name in (
            ("crash_on_open", "Device.Opens"),
            ("crash_at_exit", "Process.ExitsCleanly"),
        ):
            self.assertIn("signal 6", messages(self.report(fault, HARMED)["failures"])[name])

    def test_the_child_dies_with_its_parent(self):
        with subprocess.Popen(self.command("hang", HARMED), stderr=subprocess.PIPE) as parent:
            try:
                self.assertTrue(any(line.startswith(b"hanging") for line in parent.stderr))
            finally:
                parent.kill()
            # The pipe ends only when the child, which writes to it too, has gone.
            self.assertTrue(select.select([parent.stderr], [], [], 60)[0])
            self.assertEqual(parent.stderr.read(), b"")

    def test_a_plugins_noise_goes_to_standard_error(self):
        result = self.run_program(*self.command("noise", HARMED), "--json")
        self.assertEqual(json.loads(result.stdout)["passed"], 1)
        self.assertIn('{"passed": 1000}', result.stderr)

    def test_a_fallback_is_a_skip_with_the_reason_under_any_config(self):
        for config in ("op_fallback = 'allow'", "op_fallback = 'error'", "plugins.deny = ['cpu']"):
            report = self.report(
                "limited_to_dense_f32", "Fill.TakesExtremeValues", status=0, config=config
            )
            self.assertEqual(report["passes"], ["Fill.TakesExtremeValues_f32"])
            self.assertEqual((report["skipped"], report["fell_back"]), (3, 3))
            self.assertEqual(
                messages(report["skips"])["Fill.TakesExtremeValues_f16"],
                "a fallback is no pass: fill(out: f16[5]) was declined "
                "(flawed:0: it computes in f32 only; "
                "its decomposition needs map (flawed:0: it computes in f32 only))",
            )

    def test_each_op_is_credited_by_itself_and_a_failure_shows_what_was_received(self):
        report = self.report(
            "no_add_and_wrong_mul", "Op.add", "Op.sub", "Op.mul", "Elementwise.Broadcasts_f32"
        )
        self.assertEqual(report["passes"], ["Op.add", "Op.sub"])
        self.assertRegex(
            messages(report["failures"])["Elementwise.Broadcasts_f32"],
            r"\n  received mul\n    out: output f32 \[3, 5, 8\] .*\n    a: input .*"
            r"\n    b: input f32 \[3, 5, 8\] strides \[0, 0, 1\], aligned to \d+, at byte \d+$",
        )

    def test_a_wrong_result_is_found_after_a_declined_call(self):
        case = "Elementwise.OddShapes_f32"
        report = self.report("no_add_and_wrong_mul", case, config="op_fallback = 'error'")
        self.assertRegex(messages(report["failures"])[case], "^mul: at")

    def test_a_profiles_options_and_plugin_paths_apply(self):
        config = self.write(
            "app.toml",
            f"[profile.p]\nplugins.paths = ['{FLAWED.parent}']\n"
            "backend.flawed.fault = 'short_copy'",
        )
        command = [CLI, "check", "flawed", "--config", config, "--profile", "p"]
        output = self.run_program(*command, "--filter", "MovesEveryByte", status=1).stdout
        self.assertRegex(
            output, "^FAILED Transfer.MovesEveryByte: .*\nflawed:0: 0 passed, 1 failed"
        )

    def test_the_text_names_the_ops_that_passed_and_sums_up_the_fallbacks(self):
        output = self.run_program(CLI, "check", TOY, "--no-op-table").stdout
        self.assertRegex(output, r"\nOps that passed by themselves: .*\badd\b")
        self.assertNotIn("a fallback is no pass", output)
        output = self.run_program(CLI, "check", TOY, "--filter", "Op.exp").stdout
        self.assertIn("skipped Op.exp: a fallback is no pass", output)

    def test_a_missing_group_is_a_skip_with_the_reason(self):
        output = self.run_program(CLI, "check", TOY, "--filter", "Memset.").stdout
        self.assertIn("skipped Memset.SetsExactlyItsRange: the backend has no memset\n", output)
        self.assertRegex(output, r"\n  queues +yes\n(.*\n)*  memset +no\n")

    def test_the_report_ends_with_what_the_device_supports(self):
        supports = self.report("limited_to_dense_f32", HARMED, status=0)["supports"]
        self.assertEqual(
            (supports["interface"]["queues"], supports["interface"]["queue_import"]), (True, False)
        )
        self.assertEqual(
            supports["ops"]["add"]["f32"],
            {
                "dense": "native",
                "strided": "dense_copies",
                "reason": "flawed:0: it writes whole rows only",
            },
        )
        self.assertEqual(list(supports["ops"]["conv2d"]), ["f16", "bf16", "f32"])
        output = self.run_program(*self.command("limited_to_dense_f32", HARMED)).stdout
        self.assertRegex(output, r"\n  op +f16 +bf16 +f32 +f64 ")
        self.assertRegex(output, r"\n  copy +fallback fallback native +fallback ")
        self.assertRegex(output, r"\n  add +fallback fallback copies +fallback\n")
        self.assertRegex(output, r"\n  tanh +fallback fallback parts +fallback\n")
        self.assertRegex(output, r"\n  scatter .*\n\Z")

    def test_the_table_of_ops_can_be_left_out(self):
        output = self.run_program(*self.command("noise", HARMED), "--no-op-table").stdout
        self.assertRegex(output, r"\n  queues +yes\n")
        self.assertNotIn("native", output)

    def test_any_bytes_stay_text_in_junit_and_on_the_terminal(self):
        command = self.command("odd_message", "Transfer.", "QueueImport.")
        result = self.run_program(*command, "--junit", "out.xml", status=1)
        self.assertNotIn("\x1b", result.stdout + result.stderr)
        self.assertEqual(("\n" + result.stdout).count("\nFAILED"), 1)
        (suite,) = ElementTree.parse(self.folder / "out.xml").getroot()
        self.assertEqual(
            [suite.get(key) for key in ("tests", "failures", "skipped")], ["5", "1", "1"]
        )
        failure = suite.find("testcase[@name='Transfer.DeclinesUnknownDirection']/failure")
        self.assertIn(']]><a b="&">\ufffd[2J\ufffd\ufffd\ufffd\nFAILED é', failure.get("message"))
        self.assertEqual(suite.find("*/skipped").get("message"), "the backend has no queue_import")

    def test_colour_is_for_a_terminal(self):
        for refusal in ("", "1"):
            reader, terminal = pty.openpty()
            self.addCleanup(os.close, reader)
            self.addCleanup(os.close, terminal)
            command = self.command("any_extension", HARMED)
            self.run_program(
                "sh",
                "-c",
                '"$@" >"$0"',
                os.ttyname(terminal),
                *command,
                status=1,
                TERM="xterm",
                NO_COLOR=refusal,
            )
            self.assertRegex(os.read(reader, 64), b"^FAILED" if refusal else rb"^\x1b\[31mFAILED")

    def test_a_plugin_under_a_name_that_hosts_refuse_does_not_pass(self):
        misnamed = shutil.copy(TOY, self.folder / "libbackplane_acme.so")
        result = self.run_program(CLI, "check", misnamed, status=1)
        self.assertIn("name the file libbackplane_toy.so", result.stderr)

    def test_no_device_is_status_1_and_bad_usage_2(self):
        report = json.loads(self.run_program(CLI, "check", "nope", "--json", status=1).stdout)
        self.assertIn("no such backend", messages(report["failures"])["Device.Opens"])
        for arguments in (
            ["cpu:"],
            ["cpu", "--filter", "nothing"],
            ["cpu", "--timeout", "0"],
            ["cpu", "--timeout", "nan"],
            ["cpu", "--junit", "missing/out.xml"],
            ["cpu", "--config", "gone.toml"],
            ["cpu", "--profile", "nope"],
        ):
            result = self.run_program(CLI, "check", *arguments, status=2)
            self.assertEqual(result.stdout, "")
            self.assertNotEqual(result.stderr, "")
