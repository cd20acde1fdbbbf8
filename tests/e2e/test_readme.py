"""What the README tells a new user to do works."""

import os
import re
import subprocess
from pathlib import Path

from harness import BUILD, PATIENCE_S, ROOT


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)


def test_the_c_example_streams_an_answer(served, tmp_path):
    (source,) = re.findall(r"```c\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert source.count("\n") <= 40
    ask, lib = tmp_path / "ask", BUILD / "lib"
    flags = ["-std=c11", "-Wall", "-Wpedantic", "-Werror", f"-I{ROOT}/include", f"-L{lib}", f"-Wl,-rpath,{lib}"]
    compiled = run("cc", "-xc", "-", *flags, "-ldyn", "-o", ask, input=source)
    assert compiled.returncode == 0, compiled.stderr

    question = {"role": "user", "content": "What is the capital of France?"}
    (expected,) = served.batch([{"messages": [question], "temperature": 0, "max_tokens": 200}])
    assert "Paris" in expected["text"]
    assert run(ask, env=served.env).stdout == f"{expected['text']}\n[stop, {len(expected['tokens'])} tokens]\n"

    too_long = run(ask, "word " * 9000, env=served.env)
    assert too_long.returncode == 1 and "8192" in too_long.stderr


def demo(model, scratch):
    """Runs what `make run` does, and checks that no process or file outlives it."""
    env = {**os.environ, "TMPDIR": str(scratch)}
    done = run(ROOT / "scripts/demo.sh", BUILD / "bin", model, "What is the capital of France?", env=env)
    assert run("grep", "-lsF", f"TMPDIR={scratch}", *Path("/proc").glob("[0-9]*/environ")).stdout == ""
    assert not list(scratch.iterdir())
    return done


def test_the_demo_answers_and_leaves_nothing_behind(smol, tmp_path_factory):
    done = demo(smol, tmp_path_factory.mktemp("demo"))
    assert done.returncode == 0 and "Paris" in done.stdout


def test_the_demo_fails_when_dynd_does(tmp_path, tmp_path_factory):
    done = demo(tmp_path, tmp_path_factory.mktemp("demo"))
    assert done.returncode != 0 and "config.json" in done.stderr
