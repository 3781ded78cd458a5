import contextlib
import os
import queue
import runpy
import threading
import time
from pathlib import Path

import numba
import psutil
import pytest

import pong_pg
from pong_pg.fast import compiler
from pong_pg.support.errors import command
from pong_pg.support.workers import Worker, WorkerError, WorkerPool
from pong_pg.usercode.loading import UserCode
from tests.helpers import ROOT


def test_a_workers_own_error_is_raised():
    worker = Worker(queue.Queue)
    with pytest.raises(WorkerError, match="Empty"):
        worker.call("get_nowait")
    assert worker.call("qsize") == 0
    with pytest.raises(WorkerError, match="invalid literal"):
        Worker(int, "x").call("bit_length")


def test_a_hung_worker_is_ended():
    worker = Worker(threading.Event, patience=0.5)
    with pytest.raises(WorkerError, match="no progress"):
        worker.call("wait")
    assert worker.process.poll() is not None


def test_an_answer_that_nobody_waited_for_is_dropped():
    worker = Worker(str, "pong")
    worker.send("upper")
    assert worker.call("title") == "Pong"


def test_a_pool_keeps_its_worker_and_replaces_a_dead_one():
    with contextlib.closing(WorkerPool(1)) as pool:
        first = pool.submit(os.getpid).result()
        assert pool.submit(os.getpid).result() == first != os.getpid()
        death, after = pool.submit(os._exit, 3), pool.submit(os.getpid)
        with pytest.raises(WorkerError, match="died"):
            death.result()
        assert after.result() != first
        idle = psutil.Process(after.result())
        idle.kill()
        idle.wait()
        assert pool.submit(abs, -1).result() == 1


def test_slow_imports_do_not_count_against_a_pools_patience(monkeypatch):
    Path("slow_to_import.py").write_text("import time; time.sleep(1.5)")
    monkeypatch.syspath_prepend(".")
    with contextlib.closing(WorkerPool(1, "slow_to_import", patience=0.75)) as pool:
        assert pool.submit(abs, -1).result() == 1


def test_closing_a_pool_ends_its_work_and_its_workers():
    with contextlib.closing(WorkerPool(1)) as pool:
        worker = pool.submit(os.getpid).result()
        calls = [pool.submit(time.sleep, 600) for _ in range(3)]
    assert all(call.cancelled() or call.exception() for call in calls)
    assert not psutil.pid_exists(worker)


def test_the_compile_cache_is_keyed_on_all_that_a_kernel_imports():
    Path("pong_pg/far").mkdir(parents=True)
    Path("kernel.py").write_text("from pong_pg import callee, other")
    Path("pong_pg/callee.py").write_text("from pong_pg.far.sizes import (\n    WIDTH,\n)")
    keys = []
    for name in ("far/sizes", "far/unused", "other"):
        Path(f"pong_pg/{name}.py").write_text("WIDTH = 1")
        keys.append(compiler.source_key(Path("kernel.py"), Path()))
    Path("pong_pg/far/sizes.py").write_text("WIDTH = 2")
    assert keys[0] == keys[1] != keys[2] != compiler.source_key(Path("kernel.py"), Path())


def test_an_unwritable_cache_is_no_error(tmp_path, monkeypatch, caplog):
    Path("file").touch()
    monkeypatch.setenv("PONG_PG_CACHE", "file/cache")
    assert compiler._cache_folder(Path("file")) is None
    assert "PONG_PG_CACHE" in caplog.text


@pytest.mark.skipif(os.name == "nt", reason="POSIX quoting")
def test_a_name_in_a_command_stays_text():
    assert command("play", "a b; $(c)") == "pong-pg play 'a b; $(c)'"


def test_a_file_may_import_its_neighbours_and_define_dataclasses():
    Path("neighbour_of_mine.py").write_text("SCALE = 3")
    Path("mine.py").write_text(
        "from __future__ import annotations\nimport dataclasses\n"
        "from neighbour_of_mine import SCALE\n"
        "@dataclasses.dataclass\nclass Box:\n    size: int = SCALE\n"
        "def f(x: Undefined): return Box().size\n"
    )
    assert UserCode("mine.py:f").target(0) == 3


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_cache_that_was_cut_short_is_made_again(ending, monkeypatch):
    monkeypatch.setenv("PONG_PG_CACHE", "cache")
    Path("one.py").write_text("def add(x): return x + 1")
    add = runpy.run_path(str(Path("one.py").resolve()))["add"]
    assert compiler.kernel(add)(1) == 2
    (file,) = Path("cache").rglob(f"*.{ending}")
    file.write_bytes(file.read_bytes()[:40])
    assert compiler.kernel(add)(1) == 2


def test_a_users_own_numba_code_still_compiles():
    pong_pg.make_vec(1).reset()

    @numba.experimental.jitclass([("size", numba.int64)])
    class Box:
        def __init__(self):
            self.size = 3

    assert Box().size == 3


@pytest.mark.parametrize(
    ("machine", "said"),
    [
        (((3, 9), "Linux", "x86_64", ""), "3.11 to 3.14"),
        (((3, 15), "Windows", "AMD64", ""), "not 3.15"),
        (((3, 12), "Darwin", "x86_64", "15.1"), "Intel"),
        (((3, 12), "Darwin", "arm64", "13.6"), "macOS 14"),
        (((3, 14), "Darwin", "arm64", "26.0"), "None"),
    ],
)
def test_a_machine_without_a_torch_wheel_is_told_before_any_install(machine, said):
    assert said in str(runpy.run_path(str(ROOT / ".ci" / "supported.py"))["obstacle"](*machine))
