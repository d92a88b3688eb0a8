"""The cost of indexed equations, in CPU seconds: python benchmarks/notation.py [chain] [spelt-out] [oscillators]

`spelt-out` uses no index, so it also runs on a version of symode without them. Each case has a process of its own.
"""

import resource
import subprocess
import sys
import time

import symode
from symode.options import Options
from symode.training.train import lower

CHAIN = """N = {size}, D = 2
u[i]' = D*(u[i-1] - 2*u[i] + u[i+1]) + u[i]*(1 - u[i]) for i in 1..N
u[0] = 0, u[N+1] = 0
u[i](0) = exp(-i/10) for i in 1..N
t in [0, 1]"""
OSCILLATORS = """N = {size}, K = 0.8
th[i]' = 0.5 + (i - 1)/(N - 1) + K/N*sum(sin(th[j] - th[i]) for j in 1..N) for i in 1..N
th[i](0) = 0.6*i for i in 1..N
t in [0, 20]"""
SIZES = {"chain": [2000], "spelt-out": [2000], "oscillators": [75, 150, 300, 600, 1200]}


def spelt_out(size: int) -> str:
    cells = range(1, size + 1)
    lines = [f"u{i}' = D*(u{i - 1} - 2*u{i} + u{i + 1}) + u{i}*(1 - u{i})" for i in cells]
    lines += [f"u{i}(0) = exp(-{i}/10)" for i in cells]
    return "\n".join([*lines, f"D = 2, u0 = 0, u{size + 1} = 0", "t in [0, 1]"])


def read_and_compile(text: str) -> None:
    try:
        from symode.compiler.pipeline import analyse
    except ImportError:
        from symode.compiler.analysis import analyse
    lower(analyse(symode.parse(text).system), Options())


def solve(text: str) -> None:
    assert symode.solve(symode.parse(text)).report.converged


def measure(case: str, size: int) -> None:
    """Print the time, and the growth of the peak memory, after a small problem has paid for the imports."""
    text = spelt_out if case == "spelt-out" else lambda n: (CHAIN if case == "chain" else OSCILLATORS).format(size=n)
    work = solve if case == "oscillators" else read_and_compile
    work(text(3))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    started = time.process_time()
    work(text(size))
    seconds = time.process_time() - started
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1024
    print(f"{case:12} {size:5}  {work.__name__:17} {seconds:5.2f} s  {megabytes:4.0f} MB", flush=True)


if __name__ == "__main__":
    if sys.argv[-1].isdigit():
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        for case in sys.argv[1:] or SIZES:
            for size in SIZES[case]:
                subprocess.run([sys.executable, __file__, case, str(size)], check=True)
