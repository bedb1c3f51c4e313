"""Opens uploads in the background, so that the page can show each result as soon as it is known."""

import logging
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from fxlens.errors import FxlensError, Unavailable, Unreadable
from fxlens.limits import collector_paused
from fxlens.model import Bundle, Node
from fxlens.settings import Settings
from fxlens.wording import and_more
from planners.analysis import PASSES, Analysis, PassOutcome
from viewer.service import opening_jobs, reanalysis, scratch, worker
from viewer.service.document import Document
from viewer.service.opening_jobs import Applied, Batch, Finished, Step, Uploaded
from viewer.service.transport import Packed, holding, nodes_in

Steps = Generator[Step | Document, None, None]

_log = logging.getLogger(__name__)


class Opening:
    """An upload that is being read and analysed.

    `document` appears after the first pass and gains the others' results until `finished` is set.
    """

    def __init__(
        self, subject: str, steps: Callable[[], Steps], settings: Settings, original: Bundle | None = None
    ) -> None:
        self.subject, self.settings = subject, settings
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

        def steps() -> Steps:
            yield from worker.stream(opening_jobs.read_and_analyse, paths, chosen, subject=subject)

        return cls(subject, steps, chosen)

    @classmethod
    def of_streams(cls, files: Sequence[tuple[str, BinaryIO]]) -> "Opening":
        subject = and_more(files[0][0], len(files))

        def steps() -> Steps:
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

        return cls(subject, lambda: _analysing(Packed.of(bundle), settings, subject), settings, bundle)

    @classmethod
    def of_packed(cls, read: Callable[[], Packed], subject: str, settings: Settings) -> "Opening":
        def steps() -> Steps:
            yield (packed := read())
            yield from _analysing(packed, settings, subject)

        return cls(subject, steps, settings)

    @classmethod
    def of_change(cls, document: Document, settings: Settings) -> "Opening":
        """Opens a document under other settings. The graphs that these do not concern keep their results."""
        subject = document.opened_as or document.original.name or "the graph"

        def steps() -> Steps:
            if changed := reanalysis.reanalysed(document, settings, subject):
                yield changed
            else:
                yield from _analysing(Packed.of(document.original), settings, subject)

        return cls(subject, steps, settings, document.original)

    def result(self) -> Document:
        self.finished.wait()
        if self.error:
            raise self.error
        assert self.document
        return self.document

    def _run(self, steps: Callable[[], Steps], settings: Settings, original: Bundle | None) -> None:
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

    def _follow(self, steps: Steps, settings: Settings, original: Bundle | None) -> None:
        received: defaultdict[int, list[Node]] = defaultdict(list)
        for step in steps:
            match step:
                case Batch(graph, nodes):
                    with collector_paused():
                        received[graph] += nodes_in(nodes)
                case Packed():
                    original = step.unpack(holding([received[at] for at in range(len(step.graphs))]))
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
                case Document():
                    self.document = step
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


def _analysing(packed: Packed, settings: Settings, subject: str) -> Steps:
    yield from worker.stream(opening_jobs.analyse_packed, packed, settings, subject=subject)


def open_bundle(bundle: Bundle, settings: Settings | None = None) -> Document:
    return Opening.of_bundle(bundle, settings or Settings()).result()


def require_existing(paths: Sequence[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise Unreadable(str(path), "there is no such file or folder.")
