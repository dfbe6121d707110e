"""What is installed holds all of the source, and declares all that the source needs."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

from kept import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SOURCE_FOLDERS = PYPROJECT["tool"]["setuptools"]["package-dir"]


def source_files():
    """The place of each in the source tree, by its path in a wheel."""
    return {
        f"{package.replace('.', '/')}/{path.relative_to(ROOT / folder)}": path
        for package, folder in SOURCE_FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.split(".")[0]


def library_name(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def test_the_listed_packages_are_the_folders_that_hold_modules():
    modules = [name for name in source_files() if name.endswith(".py")]
    folders = {name.rpartition("/")[0].replace("/", ".") for name in modules}
    assert set(PYPROJECT["tool"]["setuptools"]["packages"]) == folders


def test_a_wheel_built_from_what_docker_is_sent_holds_every_source_file(tmp_path):
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)
    [wheel] = (tmp_path / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == source_files().keys()


def test_each_library_that_the_source_imports_is_declared():
    declared = set(map(library_name, PYPROJECT["project"]["dependencies"]))
    imported = {name for path in source_files().values() if path.suffix == ".py" for name in imported_names(path)}
    providers = packages_distributions()
    libraries = imported - sys.stdlib_module_names - {"geoshot"}
    assert [name for name in libraries if declared.isdisjoint(map(library_name, providers.get(name, [])))] == []


def test_the_shared_fixtures_load_without_the_server_and_its_libraries():
    """The CUDA tests run on machines that have neither."""
    script = "import sys; sys.path[:0] = ['tests', 'benchmarks']; import conftest; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert "helpers" in loaded
    assert {"psycopg", "sqlalchemy", "fastapi", "geoshot.app"}.isdisjoint(loaded)
