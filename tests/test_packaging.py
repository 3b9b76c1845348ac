"""The wheel, installed in a clean environment and run away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import venv
import zipfile

import httpx

from tests.helpers import ROOT, body, python, wait_until


def test_the_wheel_runs_beside_a_users_own_models_and_tree(tiny, tmp_path):
    source, work, scripts = tmp_path / "source", tmp_path / "work", tmp_path / "venv" / "bin"
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):  # all that an image gets
        source.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0].partition("-")[0] for name in names} == {"asktree"}
    assert {"asktree/py.typed", "asktree/models/adapters/decide-1/adapter_model.safetensors"} <= set(names)
    venv.create(scripts.parent)
    install = ["install", "--no-compile", "--constraint", ROOT / "requirements.lock", wheel]
    python("-m", "pip", "--python", scripts / "python", *install, check=True)

    (work / "models").mkdir(parents=True)
    for own in ("models/__init__.py", "tree.py", "planner.py", "service.py"):
        (work / own).write_text("raise SystemExit('the user\\'s own module was imported')")
    (work / "request.json").write_text(json.dumps(body()))
    options = {
        "cwd": work,
        "env": os.environ | {"ASKTREE_MODEL": str(tiny), "ASKTREE_HOME": str(work), "PYTHONPATH": "."},
    }

    def run(*arguments):
        return subprocess.check_output([scripts / "asktree", *arguments], text=True, **options)

    assert "noul" in json.loads(run("decide", "request.json"))["answers"]["q"]
    table = [ROOT / "examples" / "tickets.csv", "--questions", ROOT / "examples" / "questions.yaml"]
    run("batch", *table, "--output=out.xlsx")
    run("eval", "out.xlsx", *table[1:], "--report=report.html")
    with (log := tmp_path / "log").open("w") as file:
        server = subprocess.Popen([scripts / "python", "-m", "asktree", "serve", "--port=0"], stderr=file, **options)
    try:
        url = wait_until(lambda: re.search(r"http://\S+", log.read_text()))[0]
        with httpx.Client(base_url=url, trust_env=False, timeout=120) as http:
            assert http.post("/playground/ask", json=body()).json()["x_tree"]["runs"]
            for path in ["", *re.findall(r'"(playground/\S+)"', http.get("/").text), "playground/examples.json"]:
                assert http.get(path).status_code == 200
    finally:
        server.kill()
        server.wait()
