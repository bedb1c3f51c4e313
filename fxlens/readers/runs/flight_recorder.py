"""Reads the dumps of PyTorch's flight recorder, as pickles and as JSON."""

import re
from collections.abc import Iterator

import msgspec

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.model import Graph
from fxlens.model.identity import rank_in_name
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source
from fxlens.readers.text.passages import tidied

_KEYS = re.compile(rb"pg_config|pg_status|collective_seq_id|profiling_name|comm_lib_version|nccl_comm_state")
_JSON = re.compile(
    rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*(?:```\w*\s*)?"
    rb'\{\s*"(?:version|entries|pg_config|pg_status|comm_lib_version|nccl_\w+)"'
)
_FIRST_KEY = re.compile(rb"\x80.{1,40}?(?:version|entries|pg_config|pg_status)", re.DOTALL)


def recognises(source: Source) -> bool:
    head = source.head
    if head.startswith(b"\x80"):
        # An entry starts with its frames, which may be longer than the head.
        return bool(_FIRST_KEY.match(head)) and (bool(_KEYS.search(head)) or (b"entries" in head and b"frames" in head))
    head = head.replace(b"\0", b"")
    return bool(_JSON.match(head) and _KEYS.search(head))


@reader(recognises, order=14)
def read(source: Source) -> Iterator[Graph]:
    from fxlens.flight_recorder import Dump, recorder_of, run_of
    from fxlens.readers.runs import plain_pickle

    try:
        with limits.collector_paused():
            if source.head.startswith(b"\x80"):
                dump = msgspec.convert(plain_pickle.load(source), Dump)
            else:
                dump = msgspec.json.decode(tidied(source.decoded), type=Dump, strict=False)
            graph = run_of(recorder_of(dump), _rank(source.name))
    except msgspec.DecodeError as error:
        raise Unreadable(source.name, f"this flight recorder dump is damaged: {str(error)[:200]}.") from error
    yield graph


def _rank(path: str) -> int | None:
    """Returns the rank that ends a dump's name, which counts for more than a folder such as `rank0_is_slow`."""
    folder, _, name = path.replace("\\", "/").rpartition("/")
    is_ranks_folder = re.fullmatch(r"rank[-_]?\d+", folder.rpartition("/")[2])
    own = rank_in_name(name, numbered=not is_ranks_folder)
    return rank_in_name(path) if own is None else own
