"""Threads, signals, other processes and the command."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ricci

SQUARES = ricci.Kernel("s := x[i]^2")


def run_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_kernel_works_in_a_worker(method):
    assert SQUARES(np.ones(3_000_000)) == 3_000_000
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = pool.map_async(SQUARES, [np.ones(3_000_000), np.arange(4)]).get(timeout=60)
    assert results == [3_000_000, 14]


def test_a_wheel_lends_its_libraries_to_no_one():
    bundled = [path.name for path in (Path(ricci.__file__).parent / "lib").glob("*.so*") if path.name != "libricci.so"]
    if not bundled:
        pytest.skip("only a wheel bundles libraries")
    script = """
import ctypes, os, re, sys, ricci
for name in sys.argv[1:]:
    try:
        ctypes.CDLL(re.sub("-ricci-[0-9a-f]+", "", name), os.RTLD_NOLOAD)
    except OSError:
        continue
    print(name)
"""
    # Python itself, or any C++ code, may have loaded the system's copy of these.
    own = [name for name in bundled if not name.startswith(("libz-", "libgcc_s-"))]
    assert any("tbb" in name for name in own) and run_python("-c", script, *own) == ""


def test_threads_trace_and_run_at_once():
    shared = ricci.Function(lambda v: v if v > 0 else -v)

    def work(k):
        x = np.arange(-k, k + 1)
        return ricci.eval("s := f(x[i]) + g(x[i])", x=x, f=shared, g=lambda v: shared(v)).item()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(100, 132))) == [2 * k * (k + 1) for k in range(100, 132)]


def test_ctrl_c_stops_a_long_run_that_lets_other_threads_work():
    # The run would take many minutes, and the thread that interrupts it needs the GIL.
    script = """
import os, signal, threading, numpy, ricci
signal.signal(signal.SIGINT, signal.default_int_handler)
kernel, x = ricci.Kernel("s := sin(x[i] * x[j] + x[k])"), numpy.ones(10_000)
kernel.compile(x)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    kernel(x)
except KeyboardInterrupt:
    print(ricci.eval("s := x[i]", x=x))
"""
    assert run_python("-c", script) == "10000.0"


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("for t in 0:10^12; x[i] = sin(x[i]) + 1; end", 100),
        ("for t in 0:2; for s in 0:10^12; x[i] = sin(x[i]) + 1; end; end", 1),
        ("for t in 0:10^12; x[i] = sin(x[mod(i+1)]) + 1; end", 1_000_000),
    ],
)
def test_ctrl_c_stops_a_block_of_steps(text, size):
    script = f"""
import os, signal, threading, numpy, ricci
signal.signal(signal.SIGINT, signal.default_int_handler)
kernel, x = ricci.Kernel({text!r}), numpy.ones({size})
kernel.compile(x)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    kernel(x)
except KeyboardInterrupt:
    print("stopped")
"""
    assert run_python("-c", script) == "stopped"


@pytest.mark.parametrize(
    "call",
    [
        'ricci.eval("C[i,j] := A[i,k] * A[k,j]", A=a)',
        'ricci.eval("s := sin(A[i,j] * A[k,l] + A[m,n])", A=a)',
        "ricci.map(lambda v: time.sleep(0.001) or v, a)",
        'ricci.eval("s := x[i]", x=[1.0] * 1000)',
    ],
)
def test_exit_is_clean_beside_a_daemon_thread(call):
    # The object that is finalised slowly gives the thread time to ask for the GIL.
    script = f"""
import threading, time, numpy, ricci
class Slow:
    def __del__(self, sleep=time.sleep): sleep(0.1)
numpy.slow = Slow()
def work(a=numpy.ones((100, 100))):
    while True: {call}
threading.Thread(target=work, daemon=True).start()
time.sleep(0.3)
print("done")
"""
    assert run_python("-c", script) == "done"


def test_a_result_is_freed_on_any_thread():
    results = [ricci.eval("y[i] := 2x[i]", x=np.ones(100_000))]
    thread = threading.Thread(target=results.clear)
    thread.start()
    thread.join()
    assert ricci.eval("y[i] := 2x[i]", x=np.ones(100_000)).sum() == 200_000


def test_importing_loads_no_framework_and_no_gpu_library():
    script = """
import sys, ricci
print({"numpy", "torch", "jax", "cupy"} & set(sys.modules), "libcuda" in open("/proc/self/maps").read())
"""
    assert run_python("-c", script) == "set() False"


def test_the_command():
    assert run_python("-m", "ricci", "eval", "s := x[i]", "x=[1,2]", "--device", "cpu") == "3"
    assert "cpu" in ricci.doctor()


def test_exit_is_clean_beside_a_thread_that_asks_for_the_gil_inside_pytorch():
    # PyTorch's autograd threads for a GPU do so too, but only now and then.
    pytest.importorskip("torch")
    script = """
import threading, time, torch, ricci
class Slow:
    def __del__(self, sleep=time.sleep): sleep(0.2)
torch.slow = Slow()
def work(a=torch.ones(200, 200, requires_grad=True)):
    while True: torch.autograd.grad((a @ a).sum(), a)
threading.Thread(target=work, daemon=True).start()
time.sleep(0.5)
print("done")
"""
    assert run_python("-c", script) == "done"
