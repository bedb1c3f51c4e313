"""A visitor without a browser: it speaks Streamlit's protocol to a server of ours on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamlit.components.v2.bidi_component.main import _make_trigger_id
from streamlit.proto.Alert_pb2 import Alert
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from viewer.service.sharing.remote import RemoteOwnerActions

OWNER_KEY = "benchmark-" * 4
_PATIENCE_SECONDS = 300
_FINISHED = (ForwardMsg.FINISHED_SUCCESSFULLY, ForwardMsg.FINISHED_FRAGMENT_RUN_SUCCESSFULLY)


class Visitor:
    def __init__(self, link: str) -> None:
        base, _, self._query = link.partition("?")
        self._socket = connect(
            f"ws{base.removeprefix('http')}_stcore/stream", max_size=None, open_timeout=_PATIENCE_SECONDS, proxy=None
        )
        self._widgets: set[str] = set()
        self._cached: set[str] = set()
        self._polled: set[str] = set()
        self._threads: tuple[str, str, dict[str, Any]] | None = None
        """The component of the selection's threads: its id, its fragment's id and its data."""
        self.errors: list[str] = []
        self.texts: list[str] = []

    def load(self) -> None:
        """Opens the page as a browser does: first the graph, and then the rest."""
        self.run()
        self._polled.clear()
        self.run()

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
            if answer.HasField("script_finished") and answer.script_finished in _FINISHED:
                return
            self._note(answer)

    def poll(self) -> None:
        """Runs each fragment that a browser runs every few seconds."""
        for fragment in sorted(self._polled):
            message = BackMsg()
            message.rerun_script.fragment_id, message.rerun_script.is_auto_rerun = fragment, True
            self.run(message)

    def comment(self, text: str) -> bool:
        """Writes a comment on the selection, and returns whether the page then shows it."""
        if self._threads is None:
            return self._comment_in_form(text)
        component, fragment, data = self._threads
        key, subject = os.urandom(8).hex(), data["subjects"][0]["value"]
        event = {"type": "comment", "text": text, "subject": subject, "draft": key, "attempt": key}
        message = BackMsg()
        message.rerun_script.fragment_id = fragment
        message.rerun_script.widget_states.widgets.add(
            id=_make_trigger_id(component, "events"),
            json_trigger_value=json.dumps([{"event": "event", "value": event}]),
        )
        self.run(message)
        data = self._threads[2]
        self.errors += filter(None, [data["answers"].get(key)])
        return any(comment["text"] == text for thread in data["threads"] for comment in thread["comments"])

    def _comment_in_form(self, text: str) -> bool:
        """The first release has a form of Streamlit's widgets."""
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
        if answer.HasField("auto_rerun"):
            self._polled.add(answer.auto_rerun.fragment_id)
        element = answer.delta.new_element
        match element.WhichOneof("type"):
            case "text_area" | "button" as kind:
                self._widgets.add(getattr(element, kind).id)
            case "bidi_component" if element.bidi_component.id.endswith("comments_list"):
                component = element.bidi_component
                self._threads = component.id, answer.delta.fragment_id, json.loads(component.bytes)["data"]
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
