"""Commits as an axis, and `prepare`, with real git and the real driver."""

import json
import re

import pytest

from orchestrator.model.errors import InputError
from orchestrator.spec.experiment import Source
from tests.chance.repository import git, make_repository
from tests.support import sh, shell_host, wait_for

BUILD = """
    #!/bin/sh
    echo "$1" >> builds
    if [ "$(wc -l < builds)" = 4 ]; then touch held; sleep 999; fi
    git -C project archive "$1" | tar -x -C "$2" && make -C "$2"
"""
RANGE = {"git": "project", "from": "v1.0", "to": "main"}


def folders(lab):
    return list(lab.state_dir.glob("*/prepared/*/*"))


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_flaky_regression_is_found_past_two_broken_commits_a_kill_and_a_branch_that_moves(lab):
    # The search always begins at 17. Where it goes next depends on which device ends first.
    commits = make_repository(lab.folder / "project", 24, dict.fromkeys(range(15, 24), 40), broken=(12, 17))
    lab.write("build.sh", BUILD)
    lab.experiment(
        hosts={"bench": shell_host("A1", "A2")},
        matrix={"commit": RANGE},
        prepare=["./build.sh", "{commit}", "{prepared}"],
        workloads={"w": {"command": ["{prepared}/repro", "{device}", "{attempt}"], "alive": "step"}},
        fails_when={"commit": "high"},
        search=True,
    )
    driver = lab.start()
    lab.wait_for_file("held")
    driver.kill()
    git(lab.folder / "project", "commit", "-q", "--allow-empty", "-m", "Later")
    before = files_of(lab.folder / "project")
    said = " ".join(lab("resume", "run", code=1).stdout.split())

    report = json.loads(lab("report", "run", "--format", "json").stdout)
    (found,) = report["first_bad_builds"]
    assert (found["axis"], found["first_bad"], found["last_good"]) == ("commit", commits[15], commits[14])
    assert found["confidence"] >= 0.95 and found["subject"] == "Change 15"
    assert f'{commits[15][:10]} ("Change 15")' in said and f'{commits[14][:10]} ("Change 14")' in said
    builds = lab.lines("builds")
    del builds[3]  # the one that the kill cut short
    assert len(builds) == len(set(builds)) <= 10
    passed_over = [each for each in report["findings"] if each["kind"] == "passed_over"]
    assert passed_over and not any(each["devices"] or each["hosts"] for each in passed_over)
    assert "it does not compile" in (lab.run_folder / re.search(r"see (\S+)\)", passed_over[0]["text"])[1]).read_text()
    assert set(lab.table("attempts").device) == {"A1", "A2"} and set(lab.table("cells").commit) == set(commits)
    assert files_of(lab.folder / "project") == before and folders(lab) == []


def test_prepare_runs_once_for_each_command_line_and_a_failure_is_tried_again_once_mended(lab):
    script = (
        'echo {n} >> builds; ls "{prepared}/.." | grep -c note >> kept; test {n} != 2 -o -e mended || exec sleep 99'
    )
    lab.experiment(
        hosts={"bench": shell_host("A1", "A2")},
        matrix={"n": [1, 2, 3, 4], "size": [1, 2]},
        prepare=sh(script + '; echo {n} > "{prepared}/made"; chmod a-w "{prepared}"'),
        workloads={"w": {"command": sh("test $(cat made) = {n} -a {size}"), "cwd": "{prepared}"}},
        timeouts={"prepare": "1s"},
    )
    assert "n=2 did not build on bench: `prepare` did not finish within 1s" in " ".join(lab.run(code=3).stdout.split())
    assert lab.lines("builds") == ["1", "2", "3", "4"] and max(map(int, lab.lines("kept"))) <= 3
    assert set(lab.table("findings").severity) == {"incomplete"}
    lab.write("mended", "")
    lab("resume", "run")
    assert lab.lines("builds")[4:] == ["2"]
    wait_for(lambda: folders(lab) == [])


@pytest.fixture
def read(tmp_path):
    def read(commit, **keys):
        tree = {"matrix": {"workload": "w", "commit": commit}, "workloads": {"w": {"command": "x {commit}"}}, **keys}
        (tmp_path / "e.yaml").write_text(json.dumps(tree))
        return Source(tmp_path / "e.yaml", None, ()).experiment

    read.commits = make_repository(tmp_path / "project", 3, {})
    return read


def test_the_axis_is_the_first_parent_history_with_both_ends(read, tmp_path):
    project = tmp_path / "project"
    git(project, "checkout", "-q", "-b", "side", "v1.0")
    git(project, "commit", "-q", "--allow-empty", "-m", "Aside")
    git(project, "checkout", "-q", "main")
    git(project, "merge", "-q", "--no-ff", "-m", "Merge it", "side")
    experiment = read(RANGE, exclude=[{"commit": read.commits[1][:8]}])
    assert experiment.axes["commit"] == (*read.commits, git(project, "rev-parse", "main"))
    assert [experiment.commits[each] for each in experiment.axes["commit"][2:]] == ["Change 2", "Merge it"]
    assert experiment.exclude == ({"commit": (read.commits[1],)},)


def test_an_end_of_the_range_is_set_without_the_matrix_in_front(read, tmp_path):
    read(RANGE)
    assert Source(tmp_path / "e.yaml", None, ["commit.to=main~1"]).experiment.axes["commit"] == tuple(read.commits[:2])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"from": "v9"}, "has no commit, tag or branch 'v9'"),
        ({"from": "--output=x"}, "has no commit"),
        ({"from": "main", "to": "v1.0"}, "is not in the history of"),
        ({"git": "nowhere"}, "there is no folder"),
        ({"git": "/"}, "git cannot read"),
        ({"form": "v1.0"}, "Did you mean 'from'"),
    ],
)
def test_a_range_that_cannot_be_read_says_why(read, change, words):
    with pytest.raises(InputError, match=f"e.yaml:1: matrix.commit: .*{words}"):
        read(RANGE | change)


@pytest.mark.parametrize("verb", ["resume", "extend"])
def test_a_mended_build_script_builds_anew_and_supersedes_the_old_attempts(lab, verb):
    lab.write("build.sh", 'test "$1" != 3 || { touch held; sleep 999; }; echo 1 > "$2/made"')  # it always builds 1
    lab.experiment(
        matrix={"n": [1, 2, 3], "size": [1, 2]},
        prepare=["sh", "build.sh", "{n}", "{prepared}"],
        workloads={"w": {"command": sh("test $(cat made) != 2 -a {size}"), "cwd": "{prepared}"}},
    )
    driver = lab.start()
    lab.wait_for_file("held")
    driver.kill()  # so that builds of the old script stay on the host
    driver.wait()
    lab.write("build.sh", 'echo "$1" > "$2/made"')
    assert "build.sh has changed" in lab("extend", "run", "--dry-run").stdout
    assert "Superseded" in lab(verb, "run", code=1).stdout
    assert list(lab.table("cells").query("status != 'passed'").n) == ["2", "2"]


def test_a_build_script_that_is_edited_during_a_search_stops_it_and_blames_no_commit(lab):
    """The edit comes while the second commit is being built, and spoils that build."""
    commits = make_repository(lab.folder / "project", 8, dict.fromkeys(range(6, 8), 100))
    script = """
        #!/bin/sh
        echo "$1" >> builds
        if [ "$(wc -l < builds)" = 2 ]; then mv edited.sh build.sh; exec ./build.sh "$@"; fi
        git -C project archive "$1" | tar -x -C "$2" && make -C "$2"
    """
    lab.write("build.sh", script)
    lab.write("edited.sh", '#!/bin/sh\ncp /bin/false "$2/repro"')
    lab.experiment(
        matrix={"commit": RANGE},
        prepare=["./build.sh", "{commit}", "{prepared}"],
        workloads={"w": {"command": ["{prepared}/repro"], "alive": "step"}},
        fails_when={"commit": "high"},
        search=True,
    )
    assert "build.sh was edited during the run" in " ".join(lab.run(code=3).stdout.split())
    assert set(lab.table("attempts").commit) == set(lab.lines("builds")[:1])
    lab.write("build.sh", script)
    assert "Superseded" not in lab("resume", "run", code=1).stdout
    (found,) = json.loads(lab("report", "run", "--format", "json").stdout)["first_bad_builds"]
    assert found["first_bad"] == commits[6]


def test_a_program_that_is_built_anew_from_other_source_is_not_pooled_with_the_old_one(lab):
    lab.write("source", "#!/bin/sh\necho old >> ran")
    lab.experiment(
        prepare=["install", "source", "{prepared}/repro"],
        workloads={"w": {"command": ["{prepared}/repro"]}},
        prove="1 in 3 attempts",
    )
    lab.run()
    lab("extend", "run", "--set", "prove=1 in 4 attempts")  # the same source gives the same program
    (proof,) = json.loads(lab("report", "run", "--format", "json").stdout)["proofs"]
    assert proof["attempts"] == len(lab.lines("ran"))
    lab.write("source", "#!/bin/sh\necho new >> ran")
    lab("extend", "run", "--set", "prove=1 in 6 attempts")
    (proof,) = json.loads(lab("report", "run", "--format", "json").stdout)["proofs"]
    assert (proof["verdict"], proof["attempts"]) == ("shown", lab.lines("ran").count("new"))


@pytest.mark.parametrize("is_repeatable", [True, False])
def test_a_new_build_on_one_host_outdates_the_passes_of_the_others_and_one_resume_settles_it(lab, is_repeatable):
    stamp = "" if is_repeatable else '; date "+# %N" >> {prepared}/repro'
    lab.write("source", "#!/bin/sh\necho sum old")
    lab.write("wrapper.sh", 'exec "$1/repro"')
    lab.experiment(
        hosts={name: shell_host(name.upper() + "1") for name in "abc"},
        prepare=sh("install source {prepared}/repro" + stamp),
        workloads={"w": {"command": ["sh", "wrapper.sh", "{prepared}"], "digest": r"sum (\w+)"}},
    )
    lab.run()
    lab.write("source", "#!/bin/sh\necho sum new")
    lab("rerun", "run", "--status", "any", "-k", "C1", code=3)
    lab("resume", "run")
    assert list(lab.table("attempts").query("other_conditions.isna()").digest) == ["new"] * 3


def test_a_card_that_is_fitted_after_a_search_has_its_answer_is_still_tested(lab):
    def write(second):
        lab.experiment(
            hosts={"bench": shell_host("A1", second)},
            matrix={"build": list("abcdef")},
            workloads={
                "w": {"command": sh("echo step; case {device}{build} in DEAD*|*[ef]) exit 1; esac"), "alive": "step"}
            },
            fails_when={"build": "high"},
            search=True,
        )

    write("A2")
    lab.run(code=1)
    write("DEAD")
    lab("extend", "run", "--replaced", "A2", code=1)
    report = json.loads(lab("report", "run", "--format", "json").stdout)
    assert [each["first_bad"] for each in report["first_bad_builds"]] == ["e"]
    assert set(lab.table("cells").query("device == 'DEAD'").status).isdisjoint({"passed", "inferred_pass"})
