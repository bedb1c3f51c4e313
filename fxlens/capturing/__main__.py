"""The process that `fxlens run` becomes: it runs a script as `python` would, under capture."""

import atexit
import builtins
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from fxlens.capturing.fake.process import FakeProcess
from fxlens.capturing.output import destination
from fxlens.capturing.session import Session


def main(out: str, mode: str, script: str, arguments: list[str]) -> None:
    words = mode.split(",")
    numbers = {name: int(number) for name, _, number in (word.partition("=") for word in words) if number}
    fake = FakeProcess(numbers.get("ranks")) if "fake" in words else None
    # A fake run has no other ranks to wait for, so no flight recorder is kept.
    session = Session(
        destination(Path(out)), "trace" in words, Path(script).name, numbers.get("steps"), fake is None, fake
    )
    session.start()
    if fake is not None:
        fake.on_stop = session.close
        fake.start()
        atexit.register(fake.close)
    atexit.register(session.close)  # The first handler runs last: after the script's threads and its own handlers.
    sys.argv = [script, *arguments]
    try:
        if "module" in words:
            sys.path.insert(0, os.getcwd())
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            _run_script(script)
    except (KeyboardInterrupt, SystemExit) as error:
        session.crashed(error)
        raise
    except BaseException as error:
        session.crashed(error)
        trace = error.__traceback__
        while trace is not None and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)


def _run_script(script: str) -> None:
    """Runs a script as `__main__`.

    Dynamo's guards and multiprocessing look for the script in `sys.modules`, so it stays there to the end.
    """
    path = os.path.abspath(script)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    module = ModuleType("__main__")
    vars(module).update(__file__=path, __loader__=SourceFileLoader("__main__", path), __builtins__=builtins)
    sys.modules["fxlens.capturing.__main__"], sys.modules["__main__"] = sys.modules["__main__"], module
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:])
