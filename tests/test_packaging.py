import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("fxlens", "planners", "viewer", "samples")


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(tmp_path):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_start_up_imports_nothing_heavy():
    heavy = ["torch", "pandas", "networkx", "sqlalchemy", "ortools", "pyvis"]
    program = f"""
import sys
import fxlens
fxlens.save, fxlens.load, fxlens.capture, fxlens.view
assert not {{"streamlit", "viewer", "planners", "torch"}} & sys.modules.keys()
import viewer.cli.view, viewer.server.application, viewer.ui.page.main
from planners.analysis import all_rules
from viewer.ui.page.panel_tabs import prepare_panels
all_rules()
prepare_panels()
print([name for name in {heavy} if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"
