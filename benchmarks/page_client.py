"""A visitor without a browser: it speaks Streamlit's protocol to a server of ours on loopback."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from streamlit.proto.Alert_pb2 import Alert
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from viewer.service.sharing.remote import RemoteOwnerActions

OWNER_KEY = "benchmark-" * 4
_PATIENCE_SECONDS = 300


class Visitor:
    def __init__(self, link: str) -> None:
        base, _, self._query = link.partition("?")
        self._socket = connect(
            f"ws{base.removeprefix('http')}_stcore/stream", max_size=None, open_timeout=_PATIENCE_SECONDS, proxy=None
        )
        self._widgets: set[str] = set()
        self._cached: set[str] = set()
        self.errors: list[str] = []
        self.texts: list[str] = []

    def close(self) -> None:
        self._socket.close()

    def run(self, message: BackMsg | None = None) -> None:
        """Has the server run the page, and waits for the end."""
        message = message or BackMsg()
        message.rerun_script.query_string = self._query
        message.rerun_script.cached_message_hashes.extend(self._cached)
        self._socket.send(message.SerializeToString())
        self.texts = []
        while True:
            received = self._socket.recv(_PATIENCE_SECONDS)
            assert isinstance(received, bytes)
            answer = ForwardMsg.FromString(received)
            if answer.HasField("script_finished") and answer.script_finished == ForwardMsg.FINISHED_SUCCESSFULLY:
                return
            self._note(answer)

    def comment(self, text: str) -> bool:
        """Whether the page then shows it."""
        message = BackMsg()
        states = message.rerun_script.widget_states.widgets
        states.add(id=self._widget("comments_text"), string_value=text)
        states.add(id=self._widget("comments_form-Comment"), trigger_value=True)
        self.run(message)
        return text in self.texts

    def _widget(self, ending: str) -> str:
        return next(widget for widget in self._widgets if widget.endswith(ending))

    def _note(self, answer: ForwardMsg) -> None:
        if answer.metadata.cacheable:
            self._cached.add(answer.hash)
        element = answer.delta.new_element
        match element.WhichOneof("type"):
            case "text_area" | "button" as kind:
                self._widgets.add(getattr(element, kind).id)
            case "text":
                self.texts.append(element.text.body)
            case "exception":
                self.errors.append(element.exception.type)
            case "alert" if element.alert.format == Alert.ERROR:
                self.errors.append(element.alert.body)


@contextlib.contextmanager
def server(database: Path | str, *command: str) -> Iterator[tuple[subprocess.Popen[str], RemoteOwnerActions]]:
    """Runs `fxlens serve`, or `command` in place of `fxlens`, on a free port. It ends with SIGKILL."""
    program = command or (str(Path(sys.executable).with_name("fxlens")),)
    flags = ["serve", "--port", "0", "--database", str(database), "--api-rate", "100000"]
    settings = {name: text for name, text in os.environ.items() if not name.startswith(("FXLENS_OIDC", "FXLENS_API"))}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*program, *flags], stdin=pipe, stdout=pipe, text=True, env=settings, start_new_session=True
    ) as process:
        try:
            assert process.stdout
            yield process, RemoteOwnerActions(process.stdout.readline().strip().rstrip("/"), OWNER_KEY, None)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
