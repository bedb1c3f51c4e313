import logging
import traceback

import pytest
import torch

from tests.fxlens.readers.dumps import read
from viewer.sharing.privacy import without_source


def give_up(*_):
    raise ValueError("no secret pass can do this")


@pytest.fixture
def log():
    torch.compiler.reset()
    torch._logging.set_logs(graph_code=True)
    logger = logging.getLogger("torch._dynamo")
    formatter = logger.handlers[0].formatter
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(formatter.format(record))
    logger.addHandler(handler)
    yield lines
    logger.removeHandler(handler)
    torch._logging.set_logs()


@pytest.mark.parametrize("backend", ["inductor", give_up])
def test_a_log_says_that_its_compile_crashed(backend, log):
    with torch._inductor.config.patch(post_grad_custom_post_pass=give_up), pytest.raises(RuntimeError) as crash:
        torch.compile(lambda x: x.sin(), backend=backend)(torch.ones(2))
    assert read("\n".join(log)).notes == []
    bundle = read("\n".join([*log, *traceback.format_exception(crash.value)]))
    assert bundle.notes[0].endswith("A compile failed with ValueError: no secret pass can do this")
    assert without_source(bundle).notes[0].endswith("A compile failed with ValueError.")
