import json
import platform

import pytest
from allocations import Allocations
from PIL import Image

from shiftvit_mm.benchmark.isolation import isolated
from shiftvit_mm.benchmark.timing import interleave
from shiftvit_mm.cli import main


def test_timers_take_turns_and_warm_ups_do_not_count():
    clock = iter([100, 100, 1, 10, 2, 20, 6, 30])
    timings = interleave({"a": lambda: next(clock), "b": lambda: next(clock)}, rounds=3)
    assert (timings["a"].median, timings["a"].spread) == (2, 2.5)
    assert timings["b"].seconds == [10, 20, 30]


def test_the_command_writes_a_table_json_and_a_plot(tmp_path, capsys):
    command = "benchmark --archs tiny_light --shapes 1x224x224 --dtypes fp32 --device cpu --train"
    options = ["--models", "shiftvit", "baseline", "--rounds", "1", "--out", str(tmp_path)]
    assert main([*command.split(), *options]) == 0
    ours, baseline = json.loads((tmp_path / "benchmark.json").read_text())["rows"]
    # Three passes of the published 2.96 GMACs.
    assert ours["gflop"] == baseline["gflop"] == pytest.approx(3 * 2 * 2.96, rel=0.02)
    assert baseline["time_over_shiftvit"] == pytest.approx(baseline["ms"] / ours["ms"])
    assert 0 < ours["activations_mb"] < baseline["activations_mb"]
    assert (tmp_path / "benchmark.md").read_text() in capsys.readouterr().out
    assert Image.open(tmp_path / "benchmark.png").width > 500
    assert main([*command.split(), *options]) == 1
    assert "exists already" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    ["--shapes 224x224", "--shapes 0x8x8", "--archs huge", "--models resnet", "--dtypes fp8",
     "--device tpu", "--compile --warmups 0"],
)  # fmt: skip
def test_bad_options_are_explained(options, tmp_path, capsys):
    assert main(["benchmark", *options.split(), "--out", str(tmp_path)]) == 1
    assert capsys.readouterr().err.startswith("error: ")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is glibc's allocator.")
def test_a_peer_is_warm_after_one_run():
    with isolated(Allocations) as call:
        first, second = call("page_faults"), call("page_faults")
    assert second < first / 10
