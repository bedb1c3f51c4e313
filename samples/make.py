"""Rebuilds the samples from their scripts: `python -m samples.make [KEY...]`. It needs torch and a C++ compiler."""

import argparse
import gzip
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from fxlens import fxl
from samples import Sample, catalogue

SCRIPTS = Path(__file__).resolve().parent / "scripts"


def make(sample: Sample) -> None:
    script = str(SCRIPTS / f"{sample.key}.py")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, sample.file)
        if sample.make == "script":
            command = [script, str(out)]
        else:
            tracing = ["--trace-passes"] if sample.make == "trace-passes" else []
            steps = ["--steps", str(sample.steps)] if sample.steps else []
            command = ["-m", "viewer.cli", "run", "-o", str(out), *tracing, *steps, script]
        done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
        # A program that is captured for its fault may well crash.
        if not out.exists() or (done.returncode and (sample.make == "script" or not sample.expect)):
            raise SystemExit(f"{sample.key} failed:\n{done.stderr}")
        content = out.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        fxl.write(fxl.loads(_without_local_paths(gzip.decompress(content))), sample.path)
    else:
        sample.path.write_bytes(_without_local_paths(content))


def _without_local_paths(content: bytes) -> bytes:
    for folder in (SCRIPTS, sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")):
        content = content.replace(os.fsencode(f"{folder}{os.sep}"), b"")
    return content


def main() -> None:
    samples = {sample.key: sample for sample in catalogue()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY", help=", ".join(samples))
    keys = parser.parse_args().keys
    if unknown := set(keys) - samples.keys():
        parser.error(f"there is no sample {', '.join(sorted(unknown))}")
    for key in keys or samples:
        make(samples[key])
        print(f"{samples[key].file}: {samples[key].path.stat().st_size} bytes")


if __name__ == "__main__":
    main()
