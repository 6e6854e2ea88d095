"""Installs the wheel outside the checkout, with its dependencies taken from the current environment."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_wheel_runs_in_directory_with_shadowing_module_names(tmp_path):
    build_command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build_command, check=True, capture_output=True)
    venv.create(tmp_path / "env")
    pip_command = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        tmp_path / "env/bin/python",
        "install",
        "--no-index",
        "--no-deps",
    ]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(
        [*pip_command, "--no-compile", *tmp_path.glob("*.whl")], check=True, capture_output=True, env=environment
    )
    (site_packages,) = tmp_path.glob("env/lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    (tmp_path / "work" / "data").mkdir(parents=True)
    for name in ("engine", "tui", "random", "sklearn"):
        (tmp_path / "work" / f"{name}.py").write_text("raise SystemExit('the user’s own file was run')")
    command = [tmp_path / "env/bin/tenfold", "run", "metrics", "sample:wine", "--model", "bayes", "--json"]
    output = subprocess.check_output(command, cwd=tmp_path / "work", env=environment)
    assert json.loads(output)["study"]["rows"] == 178
    api_command = [tmp_path / "env/bin/python", "-c", "import tenfold; print(tenfold.run_step.__code__.co_filename)"]
    assert subprocess.check_output(api_command, cwd=tmp_path, env=environment).startswith(bytes(site_packages))
    assert (site_packages / "tenfold" / "py.typed").is_file()
    assert (site_packages / "engine" / "samples" / "wine.csv").is_file()
    assert (site_packages / "tui" / "guide" / "lessons" / "evaluation-5.toml").is_file()
