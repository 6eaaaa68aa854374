from shiftvit_mm.cli import diagnostics as doctor
from shiftvit_mm.cli import main


def test_a_sound_stack_passes(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "packages_distributions", lambda: {"mmcv": ["mmcv-lite"]})
    assert main(["doctor"]) == 0
    shown = capsys.readouterr().out
    assert "(mmcv-lite)" in shown
    assert shown.count("works, from") == 2
    assert "matches the reference" in shown


def test_two_distributions_of_one_module_get_the_cure(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "packages_distributions", lambda: {"mmcv": ["mmcv-lite", "mmcv"]})
    assert main(["doctor"]) == 1
    assert "pip uninstall mmcv mmcv-lite" in capsys.readouterr().out


def test_a_wrong_operator_is_a_fault(monkeypatch):
    monkeypatch.setattr(doctor, "packages_distributions", dict)
    monkeypatch.setattr("mmcv.ops.nms", lambda boxes, scores, iou: (boxes, scores.argsort()))
    assert [finding.subject for finding in doctor.diagnose() if finding.is_fault] == ["NMS"]
