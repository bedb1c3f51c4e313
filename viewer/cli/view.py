"""`fxlens view`."""

import argparse
import webbrowser

from viewer.canvas import dot
from viewer.cli.options import add_paths, add_settings, settings_from
from viewer.service import worker


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser, required=False)
    parser.add_argument("--port", type=int, help="the port to listen on; default: the first free one from 8501")
    parser.add_argument("--host", help="the address to listen on; default: 127.0.0.1")
    parser.add_argument("--public-url", metavar="URL", help="how other machines reach this server, for share links")
    parser.add_argument("--no-browser", action="store_true", help="only print the URL")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    # The children start while this process is still importing.
    worker.warm()
    dot.warm()
    from viewer.server.launch import serve
    from viewer.service.held import publish
    from viewer.service.opening import Opening, require_existing

    require_existing(arguments.paths)
    settings = settings_from(arguments)
    query = ""
    if arguments.paths:
        # The files are read while the server starts.
        query = f"?open={publish(Opening.of_paths(arguments.paths, settings), forever=True)}"

    def announce(url: str) -> None:
        print(f"fxlens is at {url}{query}", flush=True)
        if not arguments.no_browser:
            webbrowser.open(f"{url}{query}")

    serve(host=arguments.host, port=arguments.port, public_url=arguments.public_url, on_ready=announce)
    return 0
