"""The whole matrix: each benchmark in a process of its own, with its default sizes."""

import subprocess
import sys

for name in (
    "headline",
    "estimator",
    "memory",
    "emos",
    "refits",
    "verification",
    "files",
    "grib",
    "preparing",
    "command",
    "verbs",
):
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
