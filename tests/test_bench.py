"""The published figures come from the benchmark's data file, and a run of some jobs changes only theirs."""

from datetime import date

from bench import report, results
from bench.jobs import FEATURES, JOBS
from bench.results import Figure, Result
from bench.rows import ROWS


def test_the_pages_hold_what_the_data_file_says():
    kept = results.load()
    assert set(kept) <= {*JOBS, *FEATURES}
    assert {key for result in kept.values() for key in result.figures} <= {row.key for row in ROWS}
    for path, text in report.pages(kept).items():
        assert path.read_text() == text, f"{path.name} is out of date: run `python -m bench --render`"


def test_a_job_that_is_run_again_replaces_only_its_own_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "FILE", tmp_path / "results.json")
    results.FILE.write_text("{}")
    chunks = [Figure(90.0, base=600.0), Figure(130.0, base=650.0), Figure(70.0, base=700.0)]
    results.save("chunk", Result({"chunk": {"ours": chunks}}, day=date(2030, 1, 1)))
    results.save("get", Result({"get": {"ours": [Figure(77.7)]}}, day=date(2030, 1, 1)))
    kept = results.save("get", Result({"get": {"ours": [Figure(55.5)]}}, day=date(2030, 1, 3)))
    for text in report.pages(kept).values():
        assert "| 90 (70–130) |" in text and "650 (600–700) | 0.14 |" in text
        assert "| 55.5 |" in text and "77.7" not in text
        assert "2030-01-01" in text and "2030-01-03" in text
        assert "MISSED" not in text
