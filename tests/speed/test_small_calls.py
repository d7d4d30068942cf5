"""The software's share of a small call, counted in instructions, which the machine's load does not change."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CALLS = 200
MOST_INSTRUCTIONS = 1250  # a call's, with room for what another compiler makes of the same code
COUNT_ON_RANK_0 = """
[ "$RANK" != 0 ] || set -- valgrind --quiet --tool=callgrind --toggle-collect=tutti_all_reduce \
  --callgrind-out-file="$0" "$@"
exec "$@"
"""


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
def test_an_8_byte_all_reduce_takes_few_instructions(tutti, build, tmp_path):
    program, counts = tmp_path / "small_calls", tmp_path / "counts"
    source = Path(__file__).with_name("small_calls.c")
    # With `-z now`, the first call does not pay for looking up the function.
    library = [f"-L{build}/lib", "-ltutti", f"-Wl,-rpath,{build}/lib,-z,now"]
    subprocess.run(["cc", "-O2", f"-I{ROOT}/include", source, "-o", program, *library], check=True)

    def count():
        tutti("run", "-n", 2, "--", "sh", "-c", COUNT_ON_RANK_0, counts, program, CALLS)
        return int(re.search(r"^totals: (\d+)", counts.read_text(), re.MULTILINE)[1])

    # The wait meter closes an interval by the clock, so a run that the machine holds up counts that work too.
    per_call = min(count() for _ in range(5)) / CALLS
    print(f"{per_call:.0f} instructions a call")
    assert 100 < per_call < MOST_INSTRUCTIONS
