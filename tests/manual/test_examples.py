"""The command lines in the manual and in `--help`, and the output that the manual shows of them.

The examples in C and C++ are run by tests/install and tests/nccl, and those in Python by tests/python.
"""

import itertools
import re
import shlex
import subprocess

import pytest
from pages import PAGES, ROOT, blocks, code_spans
from support.simulated_cuda import SIMULATED

# A launcher or a setting that stands before the program is left out.
CALL = re.compile(r"(?:^|[ /])tutti ([a-z].*)")
# These flags keep an example short.
SHORTENED = {"bench": {"-e": "1K", "--time": "1us"}}
# These take seconds, or look at the user's other jobs. Their own tests run them.
ONLY_PARSED = {"doctor", "soak", "status", "tune"}


@pytest.fixture(scope="module")
def helps(tutti):
    """Each command's --help."""
    commands = re.findall(r"^  (\w+) ", tutti("--help").stdout, re.MULTILINE)
    assert {"demo", "run", "bench", "tune"} <= set(commands)
    return {command: tutti(command, "--help").stdout for command in commands}


def try_line(tutti, line, folder):
    """Runs the call of the program in a line of shell, if it has one, and gives what it printed."""
    if not (call := CALL.search(line)):
        return None
    typed = shlex.split(call[1], comments=True)
    command, *words = itertools.takewhile(lambda word: word not in (">", "|", "&", "&&"), typed)
    if command in ONLY_PARSED:
        # The parser lists every argument that it cannot place.
        assert " expected: --stop-here. " in tutti(command, "--stop-here", *words, check=False).stderr, line
        return None
    if command == "run":
        words[words.index("--") + 1 :] = ["true"]
    words = [ROOT / word if word.startswith("examples/") else word for word in words]
    for flag, value in SHORTENED.get(command, {}).items():
        at = words.index(flag) if flag in words else len(words)
        words[at : at + 2] = [flag, value]
    if "cuda" in words:
        words += ["--nccl", "none"]  # which needs real GPUs
    output = tutti(command, *words, cwd=folder, env=SIMULATED if "cuda" in words else None).stdout
    if ">" in typed:
        (folder / typed[typed.index(">") + 1]).write_text(output, encoding="utf-8")
    return output


def test_every_commands_help_has_an_example_that_works(tutti, helps, tmp_path):
    for command, text in helps.items():
        examples = text.partition("Example:")[2].strip().splitlines()
        assert examples, command
        for line in examples:
            assert f"tutti {command}" in line
            try_line(tutti, line, tmp_path)


def test_the_programs_page_has_every_command(helps):
    assert re.findall(r"^\| \[`(\w+)`\]", PAGES["docs/cli.md"], re.MULTILINE) == list(helps)


@pytest.mark.parametrize("page", PAGES)
def test_shell_examples_work(tutti, page, tmp_path):
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", " ").splitlines():
            if not line.startswith("#"):
                try_line(tutti, line, tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_sessions_show_what_the_program_prints(tutti, page, tmp_path):
    """A line of three dots stands for any lines."""
    for block in blocks(page, "console", ""):
        for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            if (output := try_line(tutti, line, tmp_path)) is None:
                continue
            pattern = ".*".join(map(re.escape, re.split(r"(?m)^\.\.\.\n", shown)))
            assert re.fullmatch(pattern, output, re.DOTALL), f"{page} is out of date:\n$ {line}\n{output}"


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_flags_in_the_text_exist(helps, page):
    for call in filter(None, map(CALL.search, code_spans(page))):
        command, *words = itertools.takewhile(lambda word: word != "--", call[1].split())
        flags = {word for word in words if re.match(r"--?[a-z]", word)}
        assert flags <= set(re.findall(r"--?[a-z][\w-]*", helps[command])), call[0]


def test_the_pictures_of_the_primitives_are_the_demos(tutti):
    def cells(text, title, gap):
        pairs = re.findall(rf"^(\w+){title} +before +(.*)\n +after +(.*)", text, re.MULTILINE)
        return {name: re.split(gap, before) + re.split(gap, after) for name, before, after in pairs}

    drawn = cells(blocks("docs/primitives.md", "text")[0], title="", gap="  +")
    computed = cells(tutti("demo").stdout, title=":.*\n", gap=" +")
    assert drawn.keys() == computed.keys() and len(drawn) == 8
    for name in drawn:
        for picture, buffer in zip(drawn[name], computed[name], strict=True):
            assert picture in (".", buffer.strip("[]").replace(",", " ")), name


def test_the_topology_files_are_read(tutti, tmp_path):
    for text, places in zip(blocks("docs/explain.md", "jsonc"), ["20 ranks, on 3 hosts", "in 2 sites"], strict=True):
        (path := tmp_path / "cluster.json").write_text(text)
        assert places in tutti("explain", "barrier", "--topology", path).stdout


def test_the_new_algorithm_compiles():
    (source,) = blocks("docs/algorithms.md", "cpp")
    compiler = ["c++", "-std=c++20", "-Wall", "-Werror", "-fsyntax-only", "-Iinclude", "-Isrc", "-xc++", "-"]
    subprocess.run(compiler, input=source, text=True, cwd=ROOT, check=True)
