"""The GIL, Ctrl-C, exit and fork."""

import shutil
import signal
import subprocess
import sys
import threading

import backplane
import numpy as np
import pytest

WAITS = {
    "stream": lambda stream, x: stream.synchronize(),
    "device": lambda stream, x: stream.device.synchronize(),
    "event": lambda stream, x: stream.record().wait(),
    "limited": lambda stream, x: stream.record().wait_for(50),
    "timing": lambda stream, x: stream.record(timing=True).seconds_since(
        stream.record(timing=True)
    ),
    "download": lambda stream, x: stream.download(x),
    "print": lambda stream, x: str(x),
    "export": lambda stream, x: np.from_dlpack(x),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_ctrl_c_ends_a_wait_and_the_stream_goes_on(stream, held, wait):
    x = stream.empty(2)
    with held(stream):
        stream.upload(x, np.ones(2, np.float32))
        # The timer's thread runs only if the wait has let go of the GIL.
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            wait(stream, x)
        assert not stream.is_idle()
    assert stream.download(x).tolist() == [1, 1]


def overfill(stream, x):
    for _ in range(100_000):
        backplane.ops.neg(stream, x, x)


def upload_much(stream, x):
    for _ in range(100):
        stream.asarray(np.ones(1 << 20))


def outgrow_the_limit(stream, x):
    for _ in range(100):
        backplane.ops.fill(stream, stream.device.stream(1).empty(1 << 20), 0)


@pytest.mark.parametrize("flood", [overfill, upload_much, outgrow_the_limit])
def test_ctrl_c_ends_a_wait_for_room_or_for_memory(held, flood):
    limit = 16 << 20 if flood is outgrow_the_limit else None
    stream = backplane.open("cpu", memory_limit=limit).stream()
    x = stream.asarray([0.0])
    with held(stream):
        threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            flood(stream, x)
        assert not stream.is_idle()
    assert stream.download(backplane.ops.add(stream, None, x, 1)).tolist() == [1]


def test_ctrl_c_ends_the_wait_for_a_plugin_that_hangs(built, tmp_path):
    shutil.copy(
        built("tests/plugins/libbackplane_deadly.so"), tmp_path / "libbackplane_load_hang.so"
    )
    registry = backplane.Registry(
        backplane.Config.parse("plugins.probe_timeout = 3600"), [tmp_path]
    )
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        registry.open("load_hang")


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_wait_on_another_thread_releases_the_gil(stream, held, wait):
    x, ended = stream.empty(2), []
    with held(stream):
        waiter = threading.Thread(target=lambda: ended.append(wait(stream, x)))
        waiter.start()
        waiter.join(0.05)
        assert not ended
    waiter.join(50)
    assert len(ended) == 1


def test_the_exit_waits_for_tasks_that_are_queued_or_replayed(script):
    code = """
        import time
        first, second = (bp.open("cpu").stream() for _ in range(2))
        first.enqueue(lambda: (time.sleep(0.2), print("queued")))
        graph = second.record_graph(
            lambda: second.enqueue(lambda: (time.sleep(0.5), print("replayed"))))
        graph.replay()
    """
    result = script(code)
    assert (sorted(result.stdout.split()), result.stderr) == (["queued", "replayed"], "")


def test_tasks_end_before_exit_handlers_and_before_a_worker_process_does(script):
    code = """
        import atexit, multiprocessing, time
        def queue(word):
            bp.open("cpu").stream().enqueue(lambda: (time.sleep(0.2), print(word, flush=True)))
        worker = multiprocessing.get_context("fork").Process(target=queue, args=["worker"])
        worker.start()
        worker.join()
        atexit.register(queue, "late")
        atexit.register(print, "handler")
        queue("task")
    """
    assert script(code).stdout.split() == ["worker", "task", "handler", "late"]


def test_an_exit_handler_from_before_the_import_can_use_tasks():
    code = (
        "import atexit; atexit.register(lambda: (s.enqueue(lambda: print(1)), s.synchronize()));"
        "import backplane; s = backplane.open('cpu').stream()"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"1\n"


def test_the_exit_is_clean_with_a_busy_daemon_and_shared_arrays(script):
    code = """
        import numpy, threading, time
        stream = bp.open("cpu").stream(1)
        def spin():
            while True:
                x = stream.from_dlpack(numpy.ones(9))
                bp.ops.exp(stream, x, x)
                stream.synchronize()
        threading.Thread(target=spin, daemon=True).start()
        kept = numpy.from_dlpack(stream.empty(3))
        time.sleep(0.05)
    """
    for _ in range(5):
        assert script(code).stderr == ""


def test_ctrl_c_ends_an_exit_that_a_task_holds_up(script):
    code = """
        import signal, time
        def stuck():
            time.sleep(0.3)
            signal.raise_signal(signal.SIGINT)
            while True:
                time.sleep(0.001)
        stream = bp.open("cpu").stream()
        stream.enqueue(stuck)
    """
    assert "KeyboardInterrupt" in script(code).stderr


def test_a_timed_wait_ends_while_signals_keep_coming(script):
    code = """
        import ctypes, signal, threading
        stream, gate = bp.open("cpu").stream(), threading.Event()
        stream.enqueue(gate.wait)
        blocked = stream.record()
        signal.signal(signal.SIGALRM, lambda *_: None)
        PR_SET_TIMERSLACK = 29  # A longer slack stands in for a higher rate of signals.
        assert ctypes.CDLL(None).prctl(PR_SET_TIMERSLACK, ctypes.c_ulong(20_000_000)) == 0
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        print(blocked.wait_for(0.2))
        signal.setitimer(signal.ITIMER_REAL, 0)
        gate.set()
    """
    assert script(code).stdout == "False\n"


def test_a_forked_child_is_told_and_can_start_anew(script):
    code = """
        import os, sys, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        stream, gate = bp.open("cpu").stream(), threading.Event()
        stream.enqueue(gate.wait)
        if os.fork() == 0:
            try:
                stream.empty(1)
            except bp.Error as error:
                print(error.code, bp.open("cpu").stream().empty(1).shape)
            sys.exit()
        status = os.wait()[1]
        gate.set()
        sys.exit(status != 0)
    """
    assert script(code).stdout == "forked (1,)\n"
