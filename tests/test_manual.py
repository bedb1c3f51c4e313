"""Runs the commands and the snippets of the README and the manual.

They run as written, except that servers get a free port on loopback and torchrun gets two ranks.
"""

import contextlib
import functools
import importlib
import json
import os
import pickle
import re
import shlex
import shutil
import signal
import subprocess
import sys
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import pytest
import torch
from markdown_it import MarkdownIt
from playwright.sync_api import expect
from torch.fx.experimental.proxy_tensor import make_fx

import fxlens
from docs.scripts import rules
from fxlens.readers.source import Source
from fxlens.settings.declare import parse_declarations
from planners.findings import RULES
from tests.browser.driver import DRAWN, dashboard, free_port, new_page
from tests.corpus import SAMPLES
from tests.viewer.service.store.examples import ADA, snapshot
from tests.viewer.service.store.postgres import running_postgres
from viewer.cli import main
from viewer.service.store.store import Store

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TORCHRUN = (
    "python -m torch.distributed.run --nproc-per-node 2 "
    "--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
)
# A product alone goes through all of Inductor without a call to the C++ compiler.
PROGRAM = """
import argparse
import torch

def test_step(batch=4):
    weight = torch.ones(8, 8, requires_grad=True)
    torch.compile(lambda x: x @ weight)(torch.ones(batch, 8)).sum().backward()

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=4)
    test_step(parser.parse_args().batch)
"""
# The ranks reduce in different ways, which would hang. The fake process group connects nothing.
RANKS_PROGRAM = """
import os
import torch
from torch.distributed._functional_collectives import all_reduce
from torch.testing._internal.distributed.fake_pg import FakeStore

rank = int(os.environ["RANK"])
torch.distributed.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
step = lambda x: all_reduce(x, "avg" if rank else "sum", torch.distributed.group.WORLD) + 1
torch.compile(step, backend="aot_eager")(torch.ones(4))
"""


def blocks(*languages):
    return [
        (page, token.content)
        for page in PAGES
        for token in MarkdownIt().parse(page.read_text(encoding="utf-8"))
        if token.type == "fence" and token.info in languages
    ]


def without_output(block):
    """In a block with prompts, the other lines are what the commands printed."""
    return "".join(re.findall(r"^\$ (?:.*\\\n)*.*\n", block, re.MULTILINE)) or block


def shell_lines(pattern, languages=("", "sh", "console")):
    """Each distinct line that starts like `pattern`, in order. What follows `# or:` is a line too."""
    text = "".join(without_output(block) for _, block in blocks(*languages))
    text = text.replace("\\\n", " ").replace("# or:", "\n")
    lines = (" ".join(line.partition(" #")[0].removeprefix("$ ").split()) for line in text.splitlines())
    found = list(dict.fromkeys(line for line in lines if re.match(pattern, line)))
    assert found, pattern
    return found


RECORDINGS = shell_lines("(torchrun .*)?fxlens run ")


def words_of(line):
    return shlex.split(line)[1:]


def snippet(word):
    (code,) = [code for _, code in blocks("python") if word in code]
    return code


def output_of(line):
    return re.search(r" -o (\S+)", line)[1]


def shell(line, **options):
    return subprocess.run(["bash", "-ec", line], stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def with_two_ranks(line):
    return re.sub(r"torchrun --nproc-per-node \d+", TORCHRUN, line)


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


def sample(key):
    return SAMPLES[key].path


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(512, 64), torch.nn.Linear(64, 512)

    def forward(self, x):
        return self.down(self.up(x).relu())


@pytest.fixture(scope="module", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("BROWSER", "true")  # The program that does nothing, in place of the desktop's browser.
        yield


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FXLENS_DATA_DIR", str(tmp_path / "data"))
    Path("model.pkl").write_bytes(pickle.dumps(torch.fx.symbolic_trace(Network())))
    Path("graph.pkl").write_bytes(pickle.dumps(torch.fx.symbolic_trace(lambda x, rows: x[rows])))
    return tmp_path


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """For each line of `RECORDINGS`, a future of the path that it wrote."""

    def record(command, folder):
        for name in ("train.py", "test_model.py"):
            (folder / name).write_text(PROGRAM)
        shell(command, cwd=folder)
        return folder / output_of(command)

    commands = {line: with_two_ranks(line) for line in RECORDINGS}
    with ThreadPoolExecutor(2) as pool:
        runs = {one: pool.submit(record, one, tmp_path_factory.mktemp("run")) for one in set(commands.values())}
    return {line: runs[command] for line, command in commands.items()}


@pytest.fixture(scope="module")
def tab(browser):
    return new_page(browser)


def assert_draws_a_graph(tab, url):
    assert url.startswith("http://127.0.0.1:")
    tab.goto(url)
    tab.wait_for_selector(DRAWN)


@pytest.mark.parametrize("line", RECORDINGS)
def test_a_program_is_recorded(line, recorded):
    compiled = [graph for graph in fxlens.load(recorded[line].result()).graphs if graph.stage == "post_fusion"]
    ranks = [0, 1] if line.startswith("torchrun") else [None]
    assert [(graph.rank, graph.phase) for graph in compiled] == [
        (rank, phase) for rank in ranks for phase in ("forward", "backward")
    ]
    assert (8 if "--batch 8" in line else 4, 8) in [value.shape for value in compiled[0].inputs]


def test_a_log_holds_the_stages_that_were_asked_for(workspace):
    Path("train.py").write_text(PROGRAM)
    (line,) = shell_lines(r"TORCH_LOGS=\S+ python ")
    shell(line, env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(workspace / "cache")})
    assert {(graph.stage, graph.phase) for graph in fxlens.load(line.split()[-1]).graphs} == {
        (stage, phase) for stage in ("aot", "post_grad", "post_fusion") for phase in ("forward", "backward")
    }


def test_the_log_of_several_ranks_shows_where_they_disagree(workspace, capsys):
    Path("train.py").write_text(RANKS_PROGRAM)
    (line,) = shell_lines(r"TORCH_LOGS=\S+ torchrun ")
    shell(with_two_ranks(line))
    assert main(["check", line.split()[-1]]) == 1
    assert "collective-mismatch" in capsys.readouterr().out


def test_a_repro_fails_under_pytest_while_the_fault_is_there(workspace):
    shutil.copy(sample("fusion_cycle"), "run.fxl")
    assert main(words_of(*shell_lines("fxlens repro run.fxl -o repro/$"))) == 0
    assert re.search(r"FAILED .*1 failed in", shell(f"! {shell_lines('pytest repro/')[0]}"), re.DOTALL)


@pytest.mark.parametrize("line", shell_lines("fxlens view "))
def test_the_dashboard_opens(line, recorded, workspace, tab):
    words = words_of(line)[1:]
    for name in words:
        if recording := next((other for other in RECORDINGS if output_of(other) == name), None):
            (workspace / name).symlink_to(recorded[recording].result())
        else:
            shutil.copy(sample("fusion_cycle"), name)
    with dashboard(*words) as url:
        assert_draws_a_graph(tab, url)


def test_a_share_lives_through_its_commands(workspace, tab, capsys):
    shutil.copy(sample("self_loop"), "run.fxl")
    shutil.copy(sample("stale_host_read_fixed"), "fixed.fxl")

    def share(line):
        assert main(words_of(line)) == 0, capsys.readouterr()
        return capsys.readouterr().out

    create, *changes, listing, revoke, delete = shell_lines("fxlens share ", ["sh"])
    with dashboard() as url:
        tab.request.get(url)  # Once it answers, it has left its address for the links.
        link = share(create).strip()
        assert [share(line.replace("LINK", link)).strip() for line in changes] == [link] * len(changes)
        assert f"2 revisions\tnever expires\tHang after fusion\t{link}" in share(listing)
        assert_draws_a_graph(tab, link)
        share(revoke.replace("LINK", link))
        tab.reload()
        expect(tab.get_by_text("it was revoked or deleted")).to_be_visible()
    assert "revoked" in share(listing)
    share(delete.replace("LINK", link))
    assert share(listing) == ""


@needs("curl", "openssl")
def test_the_team_server_takes_an_upload(workspace, tab, monkeypatch):
    shutil.copy(sample("fusion_cycle"), "ir_post_fusion.txt")
    port = free_port()
    lines = shell_lines("export FXLENS_API_TOKENS=|fxlens serve |curl ")
    export, serve, upload = (re.sub(r"https?://[^/\s]+", f"http://127.0.0.1:{port}", line) for line in lines)
    token = shell(f"{export}; printenv FXLENS_API_TOKENS").strip()
    monkeypatch.setenv("FXLENS_API_TOKENS", token)
    monkeypatch.setenv("FXLENS_TOKEN", token)
    command = [*shlex.split(serve), "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as server:
        try:
            url = server.stdout.readline().strip()
            link = json.loads(shell(upload))["link"]
            assert link.startswith(f"{url}?share=")
            assert_draws_a_graph(tab, link)
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@needs("sqlite3")
def test_a_backup_of_sqlite_opens(workspace):
    with contextlib.closing(Store("shares.db")) as store, contextlib.closing(Store("shares-backup.db")) as backup:
        token = store.create("Llama", snapshot(), [ADA])
        shell(*shell_lines("sqlite3 "))
        assert backup.data(token, 1) == store.data(token, 1)


@needs("pg_dump", "pg_restore")
def test_a_backup_of_postgresql_is_restored(workspace, monkeypatch):
    with running_postgres() as postgres:
        live, empty = postgres.new_database(), postgres.new_database()
        with contextlib.closing(Store(live)) as store, contextlib.closing(Store(empty)) as restored:
            token = store.create("Llama", snapshot(), [ADA])
            monkeypatch.setenv("FXLENS_DATABASE_URL", live)
            shell(*shell_lines("pg_dump "))
            shell(f"pg_restore --dbname={empty} fxlens.dump")
            assert restored.data(token, 1) == store.data(token, 1)


@pytest.mark.parametrize("line", shell_lines("fxlens (?!run |fit |dump |view |share |serve |.* samples/)"))
def test_a_command_on_files_works(line, workspace, capsys):
    words, parser = words_of(line), ArgumentParser()
    importlib.import_module(f"viewer.cli.{words[0]}").add_arguments(parser)
    arguments = parser.parse_args(words[1:])
    given = [value for name, value in vars(arguments).items() if name in ("paths", "first", "second") and value]
    paths = [Path(path) for value in given for path in (value if isinstance(value, list) else [value])]
    assert paths
    stand_in = {"repro": "fusion_cycle", "diff": "fusion_cycle", "plan": "whole_step"}.get(words[0], "transformer")
    for path in paths:
        if not path.exists():  # Content tells the format, so a sample can stand in under any name.
            shutil.copy(sample(stand_in), path)
    if baseline := getattr(arguments, "baseline", None):
        main(["check", *map(str, paths), "--write-baseline", str(baseline)])
    assert main(words) == 0, capsys.readouterr()


@pytest.mark.parametrize(
    "block",
    [pytest.param(block, id=page.name) for page, block in blocks("console") if " samples/" in block.splitlines()[0]],
)
def test_the_output_for_a_sample_is_real(block, workspace, capsys):
    """A page may wrap the lines, and leave some out where it has an ellipsis."""
    (workspace / "samples").symlink_to(ROOT / "samples")
    command, _, quoted = block.partition("\n")
    main(words_of(command.removeprefix("$ ")))
    printed = rest = capsys.readouterr().out
    for piece in quoted.split("…"):
        found = re.search(r"\s+".join(map(re.escape, piece.split())), rest)
        assert found, f"The manual quotes\n{piece}\nbut the command prints\n{printed}"
        rest = rest[found.end() :]


def test_a_live_graph_opens(workspace, tab, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(workspace))
    on_a_free_port = SimpleNamespace(view=functools.partial(fxlens.view, port=free_port()), save=fxlens.save)
    names = {"fxlens": on_a_free_port, "gm": torch.fx.symbolic_trace(Network())}
    try:
        exec(snippet("fxlens.view("), names)
        assert_draws_a_graph(tab, names["url"])
    finally:
        for process in re.findall(r"\(process (\d+) serves", capsys.readouterr().err):
            os.killpg(int(process), signal.SIGKILL)
    assert len(fxlens.load("graph.fxl").graphs[0].nodes) == len(names["gm"].graph.nodes)


def test_an_exported_order_applies_to_an_fx_graph(workspace, monkeypatch):
    def wasteful(x):
        first, second = x.repeat(64, 1), x.repeat(32, 1)
        return first.sum() + second.sum()

    x = torch.randn(8, 8)
    gm = make_fx(wasteful)(x)
    fxlens.save(gm, "run.fxl")
    assert main(["order", "run.fxl", "--export", "better_order.py"]) == 0
    monkeypatch.syspath_prepend(workspace)
    exec(snippet("apply_order("), {"gm": gm})
    assert [node.name.partition("_")[0] for node in gm.graph.nodes][1:5] == ["repeat", "sum", "repeat", "sum"]
    assert gm(x) == wasteful(x)


def test_an_exported_order_is_installed_in_inductor(workspace, recorded):
    capture = recorded[RECORDINGS[0]].result()
    number = [graph.stage for graph in fxlens.load(capture).graphs].index("post_fusion") + 1
    assert main(["order", str(capture), "--graph", str(number), "--export", "better_order.py"]) == 0
    Path("train.py").write_text(snippet("better_order.install(") + "\n" + PROGRAM)
    assert re.search(r"order of \d+ nodes applied", shell("python train.py"))


def test_a_sharding_plan_is_written(workspace, monkeypatch):
    """PyTorch's AutoParallel is not on PyPI, so the sample's optimizer, with DTensor's own strategies, stands in."""
    from samples.scripts import wrong_cluster

    def run_snippet(optimizer, _path):
        solution = vars(optimizer).pop("selected_keys")
        solve = functools.partial(setattr, optimizer, "selected_keys", solution)
        session = contextlib.nullcontext(SimpleNamespace(sharding_optimizer=optimizer, optimize_placement=solve))
        names = {"fxlens": fxlens, "model": None, "input_fn": None, "mesh": optimizer.mesh}
        exec(snippet("AutoParallel("), names | {"AutoParallel": lambda model, input_fn, mesh: session})

    monkeypatch.setattr(wrong_cluster, "save_sharding_plan", run_snippet)
    wrong_cluster.main("unused.json")
    assert fxlens.load("plan.json").graphs[0].index.node("mm_3").outputs[0].placements == ("P(sum)",)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=page.name)
        for page, code in blocks("python")
        if not re.search(r"fxlens\.view\(|better_order|AutoParallel\(|@reader", code)  # Those have tests of their own.
    ],
)
def test_a_snippet_runs(code, workspace, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda model, real=torch.compile: real(model, backend="aot_eager"))
    monkeypatch.setattr("planners.findings.RULES", dict(RULES))
    names = {"torch": torch, "fxlens": fxlens, "nx": nx, "pickle": pickle, "Path": Path, "sys": sys}
    names |= {"model": Network(), "x": torch.randn(2, 512), "gm": torch.fx.symbolic_trace(Network())}
    names |= {"my_pass": torch.fx.Graph.eliminate_dead_code}
    before = {path: path.read_bytes() for path in workspace.iterdir()}
    exec(code, names)
    if "recognises" in names:
        source = Source.from_text("list", "# edge list\na:\nb: a")
        assert names["recognises"](source)
        assert next(names["read"](source)).index.predecessors == [[], [0]]
    elif "test_my_pass" in names:
        names["test_my_pass"]()
    elif "double_precision" in names:
        fxlens.save(make_fx(lambda x: x.double().sin())(names["x"]), "wide.fxl")
        assert [finding.nodes for finding in names["double_precision"](*fxlens.load("wide.fxl").graphs)] == [
            ["_to_copy"]
        ]
    else:
        written = [path for path in workspace.iterdir() if path.is_file() and before.get(path) != path.read_bytes()]
        assert written
        assert all(fxlens.load(path).graphs for path in written)


def test_the_declaration_is_valid():
    (declaration,) = [code for page, code in blocks("toml") if page.name == "hazards.md"]
    assert parse_declarations(declaration).ops["table.scatter"].writes == [2]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8"))
    assert not [link for link in links if not leads_somewhere(*link)]


def test_the_index_leads_to_every_page():
    index = ROOT / "docs" / "README.md"
    linked = {index.parent / file for file in re.findall(r"\]\(([^)#]+)", index.read_text(encoding="utf-8"))}
    assert set(PAGES) - linked == {index, ROOT / "README.md"}


def test_the_page_of_rules_is_up_to_date():
    assert rules.PAGE.read_text(encoding="utf-8") == rules.page(), "Run: python -m docs.scripts.rules"
