"""Scripts and CI jobs that were written against the first release's commands keep working."""

import json
import runpy

import pytest

from fxlens import limits
from planners.analysis import all_rules
from tests.released.record import DATA, flags, lost, missing, outline, output, recorded
from viewer.cli import main

FLAGS, OUTPUTS, LIMITS = recorded("flags"), recorded("outputs"), recorded("limits")


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags_and_demands_no_more(command):
    now = flags(command)
    # Newer Pythons mark fewer positional arguments as required, which is no loss.
    then = {name: {key: flag[key] for key in flag if key != "required"} for name, flag in FLAGS[command].items()}
    assert lost(then, now) == []
    was_required = {name for name, flag in FLAGS[command].items() if flag["required"]}
    assert [name for name, flag in now.items() if flag["required"] and name not in was_required] == []


@pytest.mark.parametrize("line", OUTPUTS)
def test_json_keeps_its_keys_names_and_exit_status(line):
    then, now = OUTPUTS[line], output(line)
    assert missing(then["json"], now["json"]) == []
    assert now["status"] == then["status"]


def test_a_changed_key_type_or_name_is_noticed_and_a_changed_figure_is_not():
    then = {"peak": 1, "rank": None, "notes": [], "gone": None, "size": 1, "findings": [{"rule": "a", "message": "b"}]}
    now = {"peak": 2, "rank": 0, "notes": ["c"], "gone_": 1, "size": "1", "findings": [{"rule": "d", "message": "e"}]}
    assert missing(outline(then), list(outline(now))) == ["/gone", "/size=int", "/findings/*/rule=a"]


def test_rules_keep_their_names():
    assert set(recorded("links")["rules"]) <= set(all_rules())


@pytest.mark.parametrize("key", ["fusion_cycle", "hanging_ranks"])
def test_a_baseline_is_written_as_before(key, tmp_path):
    main(["check", str(DATA / f"{key}.fxl"), "--write-baseline", str(tmp_path / "known.json")])
    assert lost(recorded(f"{key}.known"), json.loads((tmp_path / "known.json").read_text())) == []


def test_an_order_is_exported_under_the_same_names(tmp_path):
    assert main(["order", str(DATA / "wasteful.fxl"), "--export", str(tmp_path / "order.py")]) == 0
    then, now = (runpy.run_path(str(path)) for path in (DATA / "fx_order.py", tmp_path / "order.py"))
    assert sorted(now["ORDER"]) == sorted(then["ORDER"])
    assert now.keys() >= then.keys()


def test_a_repro_is_written_under_the_same_names(tmp_path):
    assert main(["repro", str(DATA / "fusion_cycle.fxl"), "-o", str(tmp_path)]) == 0
    assert {path.name for path in tmp_path.iterdir()} >= {"repro.fxl", "test_repro.py", "repro.md"}


@pytest.mark.parametrize("variable", LIMITS)
def test_a_limit_follows_its_variable_in_the_same_unit(variable, monkeypatch):
    (limit,) = [one for one in vars(limits).values() if isinstance(one, limits.Limit) and one.variable == variable]
    monkeypatch.setenv(variable, "7")
    assert limit.value == 7 * LIMITS[variable]


def test_sign_in_is_set_up_by_the_same_variables(monkeypatch):
    served = []
    monkeypatch.setattr("viewer.cli.serve.serve", lambda *_, deployment, **__: served.append(deployment))
    monkeypatch.setattr("viewer.cli.serve.deploy", lambda deployment: None)
    monkeypatch.setattr("viewer.service.worker.warm", lambda: None)
    given = {"ISSUER": "https://id.example.org", "CLIENT_ID": "me", "CLIENT_SECRET": "hush", "ALLOWED": "@example.org"}
    for name, text in given.items():
        monkeypatch.setenv(f"FXLENS_OIDC_{name}", text)
    monkeypatch.setenv("FXLENS_SECRET", "s" * 32)
    assert main(["serve", "--public-url", "https://tools.example.org/fxlens"]) == 0
    sign_in = served[0].sign_in
    assert sign_in.metadata_url.startswith("https://id.example.org/")
    assert (sign_in.client_id, sign_in.client_secret, sign_in.allowed) == ("me", "hush", ("@example.org",))
