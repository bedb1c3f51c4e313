"""Takes torchtitan, Trainer, Lightning and accelerate through a wheel of this checkout, outside the checkout.

    python -m benchmarks.real_jobs [--only PART]... [--folder FOLDER] [JOB...]

It installs the wheel and the programs into a virtual environment of their own in FOLDER, where the runs and their logs
stay too. The exit status is 1 on a false alarm, a missed hang, or a peak or a count that is off.
"""

import argparse
import sys
from pathlib import Path

import platformdirs

from benchmarks.real_jobs.environment import Environment, Failed
from benchmarks.real_jobs.jobs import JOBS
from benchmarks.real_jobs.trial import Trial

_PARTS = ["steps", "fake", "hang"]


def main() -> int:
    names = [job.name for job in JOBS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(names)}; default: all")
    parser.add_argument("--only", action="append", choices=_PARTS, help="do this part of each job; repeatable")
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("fxlens") / "real_jobs")
    options = parser.parse_args()
    if unknown := sorted(set(options.jobs) - set(names)):
        parser.error(f"there is no job {unknown[0]}. The jobs are {', '.join(names)}.")
    folder = options.folder.resolve()
    environment = Environment(folder)
    try:
        environment.install()
    except Failed as failure:
        sys.exit(str(failure))
    results = []
    for job in (job for job in JOBS if job.name in (options.jobs or names)):
        trial = Trial(job, environment, folder / "runs" / job.name)
        trial.run(list(dict.fromkeys(options.only or _PARTS)))
        results += trial.results
    print("| Job | Check | Truth | fxlens |\n|---|---|--:|--:|")
    for one in results:
        print(f"| {one.job} | {one.check} | {one.truth} | {'' if one.passed else 'FAILED: '}{one.answer} |")
    failures = sum(not one.passed for one in results)
    print(f"\n{len(results) - failures} of {len(results)} checks pass. The runs and logs are in {folder / 'runs'}.")
    return int(failures > 0 or not results)


if __name__ == "__main__":
    sys.exit(main())
