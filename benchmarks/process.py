"""The time and peak memory of a whole process."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

GRAPHCERT = [sys.executable, "-c", "from graphcert.cli.app import main; main()"]
PEER = [sys.executable, str(Path(__file__).with_name("peers.py"))]


@dataclass(frozen=True)
class Cost:
    exit_code: int
    seconds: float
    megabytes: float
    processor_seconds: float


def measure(*command: object) -> Cost:
    # A child's peak starts at its parent's size, so a small process stands in between.
    report = subprocess.run([sys.executable, __file__, *map(str, command)], capture_output=True, text=True, check=True)
    code, *figures = report.stdout.split()
    return Cost(int(code), *map(float, figures))


if __name__ == "__main__":
    start = time.perf_counter()
    child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    unit = 1 if sys.platform == "darwin" else 1024
    figures = time.perf_counter() - start, usage.ru_maxrss * unit / 1e6, usage.ru_utime + usage.ru_stime
    print(os.waitstatus_to_exitcode(status), *figures)
