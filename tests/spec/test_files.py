"""Files as people save them give the clean result; bad ones give file, line, value and a next step."""

import codecs
import re
from dataclasses import replace

import pytest

from orchestrator.api.lab import plan
from orchestrator.model.errors import InputError
from orchestrator.spec.experiment import Source

LAB = "lab: {hosts: {bench: {backend: shell, devices: [{id: A1, board: n300}, {id: B1, board: n150}]}}}\n"
CLEAN = f"""\
name: Größe
matrix:
  firmware: [80.10]
  board: [n300]
  workload: [burn]
  grid: [8x8]
iterations: 1000000
timeouts: {{stall: 5400s, start: 90s}}
workloads:
  burn: {{command: [burn, "{{grid}}"], timeouts: {{stall: 5400s, start: 90s}}}}
{LAB}"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, *overrides):
        (path := tmp_path / "e.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Source(path.relative_to(tmp_path), None, overrides).experiment

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        "---\n# a title\n\n" + CLEAN.replace("\n", "  \n\n") + "exclude:\nenv:\n",
        *(
            CLEAN.replace("[8x8]", grid)
            for grid in ("[8X8]", "[8 x 8]", "8x8", "[8\N{MULTIPLICATION SIGN}8]", "\n    - 8x8")
        ),
        CLEAN.replace("n300", "N300").replace("shell", "Shell"),
        *(CLEAN.replace("1000000", count) for count in ("1e6", "1,000,000", "1_000_000", "1 000 000", "1M", "1.0E+6")),
        CLEAN.replace("5400s", "1h30m").replace("90s", "1.5 min"),
        CLEAN.replace('[burn, "{grid}"]', "[burn, {grid}]"),
        CLEAN.replace('[burn, "{grid}"]', "'burn {grid}'"),
        CLEAN.replace("timeouts: {stall: 5400s, start: 90s}}", "timeouts: {<<: *t}}").replace(
            "timeouts: {s", "timeouts: &t {s"
        ),
        "x-base: &base {command: [other], timeouts: {}}\n" + CLEAN.replace("burn: {", "burn: {<<: [*base], "),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, content):
    assert read(content) == read(CLEAN)


def test_scalars_stay_as_typed(read):
    values = ("80.10", "0x8", "NO", "0000:41:00.0", "null", "1e3", "007")
    experiment = read(f"matrix: {{workload: ff1, v: [{', '.join(values)}]}}\nenv: {{V: '{{v}}'}}")
    assert experiment.axes["v"] == values


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("iterations:", "iteratons:", r"e.yaml:7: iteratons: unknown key 'iteratons'. Did you mean 'iterations'\?"),
        ("  grid:", "  gird: [1]\n  grid:", r"e.yaml:6: .*nothing reads the axis 'gird'. Did you mean 'grid'\?"),
        ("  grid:", "  status: [1]\n  grid:", r"e.yaml:6: .*'status' names a result column"),
        ("[burn]", "[ff2]", r"e.yaml:5: .*'ff2' .* Did you mean 'ff1'\?"),
        ("  workload:", "  workloads:", r"e.yaml:5: .*Did you mean 'workload'"),
        ("[8x8]", "[8x8, 8X8]", r"e.yaml:6: .*'8X8' is listed twice"),
        ("[8x8]", "[0x8]", r"e.yaml:6: .*'0x8' is not a grid"),
        ("[8x8]", "[]", r"e.yaml:6: .*no values"),
        ("[8x8]", "[8x8", r"e.yaml:7: not valid YAML.*begins on line 6"),
        ("  grid:", "\tgrid:", r"e.yaml:6: .*spaces, not tabs"),
        ("name: ", "name:\N{NO-BREAK SPACE}", r"e.yaml:\d: .*Line 1 has a no-break space"),
        ("1000000", "1.000.000", r"e.yaml:7: .*'1.000.000' is ambiguous"),
        ("1000000", "1,5", r"e.yaml:7: .*'1,5' is not a whole number"),
        ("1000000", "1\niterations: 2", r"e.yaml:8: 'iterations' is given twice, first on line 7"),
        ("start: 90s}\nw", "start: 1:30}\nw", r"e.yaml:8: timeouts.start: '1:30' is not a duration"),
        ("{grid}", "{gird}", r"e.yaml:10: .*\{gird\} is no placeholder here. Did you mean 'grid'\?"),
        ("burn: {", "burn: {progress: 'It (', ", r"e.yaml:10: .*not a regular expression"),
        ("burn: {", "burn: {progress: Iteration, ", r"e.yaml:10: .*captures no number"),
        ("burn: {", "burn: {mismatch: 'FAULTY|', ", r"e.yaml:10: .*matches every line"),
        ("burn: {", 'burn: {progress: "(\\d+)", ', r"e.yaml:10: .*single quotes"),
        ("burn: {", "burn: {function: 'a.py:b', ", r"e.yaml:10: .*exactly one of"),
        ("burn: {", "burn: {requires: {drivr: '>1'}, ", r"e.yaml:10: .*Did you mean 'driver'\?"),
        ("burn: {", "burn: {requires: {driver: '=>1'}, ", r"e.yaml:10: .*'=>1' is not a version condition"),
        ('[burn, "{grid}"]', "burn | tee log", r"e.yaml:10: .*no shell runs this"),
        ("shell", "shel", r"e.yaml:11: hosts.bench.backend: 'shel' is not known. Did you mean 'shell'\?"),
        ("B1", "A1", r"e.yaml:11: .*'A1' is also a device of bench"),
        ("name:", "exclude: [{grid: 8x7}]\nname:", r"e.yaml:1: .*'8x7' is not in the matrix. Did you mean '8x8'\?"),
        ("name:", "outliers: {slow: 10}\nname:", r"e.yaml:1: .*Write it like 5%"),
        ("name:", "frontier: grid\nname:", r"e.yaml:1: frontier"),
        ("name:", "files: [nowhere]\nname:", r"e.yaml:1: files: there is no .*nowhere"),
        (LAB, "lab: gone.yaml", r"e.yaml:11: lab: there is no file gone.yaml"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, old, new, message):
    assert old in CLEAN
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new, 1))


BOMB = "a0: &a0 [x, x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
MERGE_BOMB = "a0: &a0 {}\n" + "".join(f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("- a list", "not a mapping"),
        (CLEAN.encode("latin-1"), "Save it as UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not UTF-8 text"),
        ("#" * 2_000_000, "over the limit of 1 MiB"),
        ("a: " + "[" * 5000, "more than 32 deep"),
        ("a: &a [*a]", "more than 32 deep"),
        (BOMB, "200,000 values"),
        (MERGE_BOMB, "200,000 values"),
        ("hosts: {a: {}}", "is a lab file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_experiment_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_set_reads_values_as_the_file_does(read):
    changed = read(
        CLEAN, "matrix.grid=8x7,7X8", "board=N150", "workloads.burn.iterations=1e3", "firmware.80.10.reports=1"
    )
    assert (changed.axes["grid"], changed.axes["board"]) == (("8x7", "7x8"), ("n150",))
    assert changed.workloads["burn"] == replace(read(CLEAN).workloads["burn"], iterations=1000)
    with pytest.raises(InputError, match=r"--set timeouts.stal=1s: .*Did you mean 'stall'"):
        read(CLEAN, "timeouts.stal=1s")


def test_a_function_is_looked_for_without_importing_it(read, tmp_path):
    (tmp_path / "w.py").write_text("import torch\nraise SystemExit\ndef soak(job): job.params['clock']")
    file = "matrix: {workload: w, clock: [1]}\nworkloads: {w: {function: 'w.py:soak'}}"
    assert read(file).workloads["w"].preload == ("torch",)
    with pytest.raises(InputError, match=r"has no function 'sok'\. Did you mean 'soak'"):
        read(file.replace(":soak", ":sok"))
    with pytest.raises(InputError, match="Did you mean 'grid'"):
        read(file.replace("clock", "gird"))


class TestPlan:
    FILE = (
        "matrix: {workload: [w, v], grid: [8x1, 8x10, 6x8, 8x6]}\nrepeats: 2\n"
        "workloads: {w: {command: w}, v: {command: v}}\n" + LAB
    )

    @pytest.fixture
    def cells(self, tmp_path):
        def cells(content=self.FILE, select=None):
            (tmp_path / "e.yaml").write_text(content)
            (host,) = plan(tmp_path / "e.yaml", None, (), select, None, None).hosts
            rows = [(device, *row) for device, rows in host.cells.items() for row in rows]
            return {
                id_: (device, host.points[i]["workload"], host.points[i]["grid"], n) for device, id_, i, n, _ in rows
            }

        return cells

    def test_a_cell_has_the_same_id_in_every_run(self, cells):
        reordered = self.FILE.replace(
            "workload: [w, v], grid: [8x1, 8x10, 6x8, 8x6]", "grid: 8X6, board: n150, workload: v"
        )
        assert len(cells()) == 32
        assert len(cells(reordered)) == 2
        assert cells(reordered).items() <= cells().items()

    def test_exclude_and_k(self, cells):
        left = cells(self.FILE + "exclude: [{board: N150, grid: [6x8, 8x6]}, {workload: v}]", "not 8x1 and repeat=2")
        assert sorted(left.values()) == [("A1", "w", grid, 2) for grid in ("6x8", "8x10", "8x6")] + [
            ("B1", "w", "8x10", 2)
        ]

    @pytest.mark.parametrize(
        ("more", "select", "message"),
        [
            ("", "w and 8x11", "selects no cell: nothing is '8x11'. Did you mean '8x1'"),
            ("", "w and v", "selects no cell"),
            ("", "hots=a", "Did you mean 'host'"),
            ("exclude: {workload: [w, v]}", None, "every cell is excluded"),
            ("exclude: {device: A11}", None, "no device 'A11'. Did you mean 'A1'"),
        ],
    )
    def test_selecting_nothing_is_no_success(self, cells, more, select, message):
        with pytest.raises(InputError, match=message):
            cells(self.FILE + more, select)

    def test_an_unknown_board_is_refused(self, cells):
        with pytest.raises(InputError, match=r"no device is a 'n30'\. Did you mean 'n300'"):
            cells(self.FILE.replace("matrix: {", "matrix: {board: n30, "))

    @pytest.mark.parametrize(("repeats", "count"), [("1e12", "8,000,000,000,000"), ("100_000", "1,600,000")])
    def test_a_matrix_over_a_million_cells_is_counted_and_not_expanded(self, cells, repeats, count):
        with pytest.raises(InputError, match=re.escape(f"has {count} cells")):
            cells(self.FILE.replace("repeats: 2", f"repeats: {repeats}"))
