"""Opens uploads in the background, so that the page can show each result as soon as it is known."""

import logging
import secrets
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from fxlens.errors import FxlensError, Unavailable, Unreadable
from fxlens.limits import collector_paused
from fxlens.model import Bundle
from fxlens.settings import Settings
from fxlens.wording import and_more
from planners.analysis import PASSES, Analysis, PassOutcome
from viewer.service import opening_jobs, scratch, worker
from viewer.service.document import Document
from viewer.service.opening_jobs import Applied, Finished, Packed, Step, Uploaded

_log = logging.getLogger(__name__)


class Opening:
    """An upload that is being read and analysed.

    `document` appears after the first pass and gains the others' results until `finished` is set.
    """

    def __init__(
        self, subject: str, steps: Callable[[], Iterator[Step]], settings: Settings, original: Bundle | None = None
    ) -> None:
        self.subject = subject
        self.stage = "Applying the settings" if original else f"Reading {subject}"
        self.progress = 0.0
        self.document: Document | None = None
        self.error: FxlensError | None = None
        self.finished = threading.Event()
        threading.Thread(target=self._run, args=(steps, settings, original), daemon=True).start()

    @classmethod
    def of_paths(cls, paths: Sequence[Path], settings: Settings | None = None) -> "Opening":
        chosen = settings or Settings()
        subject = and_more(paths[0].name or str(paths[0]), len(paths))
        return cls(
            subject, lambda: worker.stream(opening_jobs.read_and_analyse, paths, chosen, subject=subject), chosen
        )

    @classmethod
    def of_streams(cls, files: Sequence[tuple[str, BinaryIO]]) -> "Opening":
        subject = and_more(files[0][0], len(files))

        def steps() -> Iterator[Step]:
            with tempfile.TemporaryDirectory(dir=scratch.folder()) as folder:
                uploads = [Uploaded(name, Path(folder, str(number))) for number, (name, _) in enumerate(files)]
                for upload, (_, stream) in zip(uploads, files, strict=True):
                    with upload.path.open("wb") as copy:
                        shutil.copyfileobj(stream, copy)
                yield from worker.stream(opening_jobs.read_and_analyse, uploads, Settings(), subject=subject)

        return cls(subject, steps, Settings())

    @classmethod
    def of_bundle(cls, bundle: Bundle, settings: Settings) -> "Opening":
        subject = bundle.name or "the graph"

        def steps() -> Iterator[Step]:
            return worker.stream(opening_jobs.analyse_packed, Packed.of(bundle), settings, subject=subject)

        return cls(subject, steps, settings, bundle)

    def result(self) -> Document:
        self.finished.wait()
        if self.error:
            raise self.error
        assert self.document
        return self.document

    def _run(self, steps: Callable[[], Iterator[Step]], settings: Settings, original: Bundle | None) -> None:
        try:
            with closing(steps()) as coming:
                self._follow(coming, settings, original)
        except FxlensError as error:
            self.error = error
        except OSError as error:
            self.error = Unavailable(self.subject, f"{error.strerror or error}.")
        except Exception as error:
            _log.exception("Opening %r failed", self.subject)
            self.error = FxlensError(f"{self.subject}: opening it failed, which is a bug in fxlens ({error!r}).")
        if self.error and self.document:
            self.document.analysis.stopped = str(self.error)
        self.finished.set()

    def _follow(self, steps: Iterator[Step], settings: Settings, original: Bundle | None) -> None:
        for step in steps:
            match step:
                case Packed():
                    original = step.unpack()
                    self.stage, self.progress = "Inferring shapes" if settings.inputs else "Preparing", 0.4
                case Applied(applied):
                    assert original
                    bundle = applied.unpack(original) if applied else original
                    document = Document(original, settings, bundle, Analysis.empty(bundle), self.subject)
                    self._announce(0)
                    if len(bundle.graphs) == 1:
                        index = bundle.graphs[0].index
                        with collector_paused():
                            _ = index.successors, index.position, index.values  # While the passes run.
                case Finished():
                    return
                case PassOutcome():
                    document.analysis.add(step)
                    self.document = document
                    self._announce(len(document.analysis.passes))

    def _announce(self, passes_done: int) -> None:
        self.progress = 0.5 + 0.5 * min(passes_done / len(PASSES), 1)
        if passes_done < len(PASSES):
            self.stage = f"Running the {PASSES[passes_done]} pass"
        else:
            self.stage = "Running the plug-ins, if there are any"


def open_bundle(bundle: Bundle, settings: Settings | None = None) -> Document:
    return Opening.of_bundle(bundle, settings or Settings()).result()


def require_existing(paths: Sequence[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise Unreadable(str(path), "there is no such file or folder.")


_MOST_PUBLISHED = 4
_from_command_line: dict[str, Opening] = {}
_recent: OrderedDict[str, Opening] = OrderedDict()
_lock = threading.Lock()


def publish(opening: Opening, forever: bool = False) -> str:
    """Returns an unguessable token under which a page can find `opening` again, for instance after a reload."""
    token = secrets.token_urlsafe(16)
    with _lock:
        (_from_command_line if forever else _recent)[token] = opening
        while len(_recent) > _MOST_PUBLISHED:
            _recent.popitem(last=False)
    return token


def published(token: str) -> Opening | None:
    return _from_command_line.get(token) or _recent.get(token)
