import gzip
import re
from pathlib import Path

import pytest

import fxlens
import samples
from fxlens.settings import apply_settings
from planners.analysis import analyse
from planners.findings import Severity

each_sample = pytest.mark.parametrize("sample", samples.catalogue(), ids=lambda sample: sample.key)


@each_sample
def test_it_shows_what_it_promises(sample):
    findings = analyse(apply_settings(fxlens.load(sample.path), sample.settings)).all_findings()
    assert {finding.rule for finding in findings if finding.severity is not Severity.INFO} == set(sample.expect)


@each_sample
def test_it_has_its_script_and_no_absolute_path(sample):
    assert (Path(samples.__file__).parent / "scripts" / f"{sample.key}.py").is_file()
    content = sample.path.read_bytes()
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    assert not re.findall(rb"""["' ]/\w+/[\w/.-]*""", content)


def test_every_shipped_graph_is_in_the_catalogue():
    shipped = {file for file in samples.GRAPHS.iterdir() if file.suffix != ".toml"}
    assert shipped == {sample.path for sample in samples.catalogue()}
