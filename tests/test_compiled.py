import os
import subprocess
import sys

HEAD = "from foretree.support.compiled import inline, kernel\n"
SOURCES = {
    "units": "GAIN = 2",
    "inner": HEAD + "from kit.units import GAIN\n@inline\ndef scaled(x): return GAIN * x + 0",
    "middle": HEAD + "from kit.inner import scaled\n@inline\ndef passed(x): return scaled(x)",
    "outer": HEAD + "from kit.middle import passed\n@kernel\ndef answer(x): return passed(x)",
    "apart": HEAD + "@kernel\ndef same(x): return x",
}
FULL_DISK = """
from numba.core.caching import IndexDataCacheFile
def fail(*_): raise OSError(28, "No space left on device")
IndexDataCacheFile._save_data = fail
"""
SCRIPT = """
from kit.apart import same
from kit.outer import answer
print(answer(3), same(3), len(answer.stats.cache_hits), len(same.stats.cache_hits))
"""


def test_a_kernel_is_compiled_again_when_anything_that_it_takes_in_changes(tmp_path):
    (tmp_path / "kit").mkdir()
    for name, text in SOURCES.items():
        (tmp_path / "kit" / f"{name}.py").write_text(text)

    def after(name, old, new, setup=""):
        (tmp_path / "kit" / f"{name}.py").write_text(SOURCES[name].replace(old, new))
        settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", setup + SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, env=settings, text=True).split()

    assert after("units", "", "") == ["6", "3", "0", "0"]
    assert after("inner", "+ 0", "+ 1") == ["7", "3", "0", "1"]
    assert after("units", "2", "5", FULL_DISK) == ["16", "3", "0", "1"]
    assert after("apart", "return x", "return -x") == ["16", "-3", "0", "0"]
