"""fovea-llama as a launcher, on programs that are made here."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

LAUNCHER = Path(os.environ["FOVEA_LLAMA"]).resolve()

# A ggml of some other version, and a program that calls it.
GGML = """
const char* variable = "GGML_SCHED_DEBUG";
int ggml_backend_sched_graph_compute_async(void* scheduler, void* graph) { return 7; }
"""
MAIN = """
int ggml_backend_sched_graph_compute_async(void*, void*);
int main(void) {
  int first = ggml_backend_sched_graph_compute_async(0, 0);
  return first + ggml_backend_sched_graph_compute_async(0, 0);
}
"""


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ggml.c").write_text(GGML)
    Path("main.c").write_text(MAIN)
    return tmp_path


def test_arguments_and_status_pass_through():
    script = 'printf "%s|" "$@"; exit 5'
    done = run(LAUNCHER, "sh", "-c", script, "sh", "a b", "", "$(x) *", "--help")
    assert (done.returncode, done.stdout, done.stderr) == (5, "a b||$(x) *|--help|", "")


def test_it_brings_no_other_library_into_a_program():
    def libraries(*launcher):
        lines = run(*launcher, "cat", "/proc/self/maps").stdout.splitlines()
        return {Path(line.split()[-1]).name for line in lines if ".so" in line}

    added = libraries(LAUNCHER) - libraries()
    assert {x for x in added if not x.startswith(("libdl", "libpthread"))} == {"libfovea-llama.so"}


def test_a_missing_program_is_named():
    assert run(LAUNCHER).returncode == 2
    done = run(LAUNCHER, "no-such-program")
    assert done.returncode == 127
    assert "there is no program 'no-such-program'" in done.stderr


def test_a_static_build_runs_as_stock(folder):
    subprocess.run(["cc", "main.c", "ggml.c", "-o", "static"], check=True)
    done = run(LAUNCHER, "./static")
    assert done.returncode == 14
    assert "not serving attention: ./static has ggml linked statically" in done.stderr


def test_another_ggml_runs_as_stock_from_any_folder(folder):
    subprocess.run(["cc", "-shared", "-fPIC", "ggml.c", "-o", "libother.so"], check=True)
    subprocess.run(["cc", "main.c", folder / "libother.so", "-o", "shared"], check=True)
    moved = folder / "with a space"
    moved.mkdir()
    for file in LAUNCHER.parent.glob("*fovea-llama*"):
        shutil.copy(file, moved)
    Path("link").symlink_to(moved / "fovea-llama")
    done = run("./link", "./shared")
    assert done.returncode == 14
    assert done.stderr.count("\n") == 1
    assert "not the one that fovea-llama was built for" in done.stderr
