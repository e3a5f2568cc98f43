import difflib
import os
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.errors import ToolError
from harness.tools.patches import apply_hunks, parse_patch
from tests.support.tools import git, plant, repository


def contents(root):
    return {
        str(path.relative_to(root)): path.read_bytes()
        for path in root.rglob("*")
        if path.is_file() and ".git" not in path.parts
    }


def test_a_marked_patch_adds_updates_moves_and_deletes(root, use):
    plant(root, {"a.py": b"def one():\n    pass\n\ndef two():\n    pass\n", "old": b"x\n", "run.sh": b"a\n"})
    (root / "run.sh").chmod(0o755)
    patch = """*** Begin Patch
*** Add File: new/b.txt
+hello
*** Update File: a.py
@@ def two():
-    pass
+    return 2
*** Update File: run.sh
*** Move to: bin/run.sh
*** Delete File: old
*** End Patch"""
    assert [each["action"] for each in use("apply_patch", patch=patch)["files"]] == [
        "add",
        "update",
        "update",
        "delete",
    ]
    changed = b"def one():\n    pass\n\ndef two():\n    return 2\n"
    assert contents(root) == {"a.py": changed, "new/b.txt": b"hello\n", "bin/run.sh": b"a\n"}
    assert stat.S_IMODE((root / "bin/run.sh").stat().st_mode) == 0o755


def test_what_git_diff_prints_applies(root, use):
    long = b"".join(b"line %d\n" % n for n in range(30))
    repository(root, {"a": b"one\ntwo", "b": b"-- sql\nx\n", "gone": b"y\n", "moved": long, "same": b"kept\n"})
    plant(root, {"a": b"one\n2\n", "b": b"++ c\nx", "new file": b"z\n", "pkg/__init__.py": b"", "café.sh": b"c\n"})
    (root / "café.sh").chmod(0o755)
    (root / "gone").unlink()
    (root / "moved").unlink()
    (root / "same").rename(root / "renamed")
    plant(root, {"there": long + b"more\n"})
    git(root, "add", "-A")
    wanted, diff = contents(root), git(root, "diff", "--cached")
    git(root, "reset", "--hard")
    assert "files" in use("apply_patch", diff=diff)
    assert contents(root) == wanted and os.access(root / "café.sh", os.X_OK)


def test_a_copy_keeps_its_source_and_two_names_are_not_a_move(root, use):
    plant(root, {"a": b"1\n"})
    use("apply_patch", patch="diff --git a/a b/b\nsimilarity index 100%\ncopy from a\ncopy to b")
    use("apply_patch", patch="--- a\n+++ b/a\n-1\n+2\n--- b.orig\n+++ b\n@@\n-1\n+3")
    assert contents(root) == {"a": b"2\n", "b": b"3\n"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"patch": "--- a/a\n+++ /dev/null\n@@ -1 +0,0 @@\n-other"},
        {"patch": "diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n@@ -0,0 +1 @@\n+a"},
        {"patch": "*** Delete File: a", "expected_version": "old"},
        {"path": "a", "find": "1"},
    ],
)
def test_what_cannot_be_done_as_written_is_refused(root, use, arguments):
    plant(root, {"a": b"1\n"})
    assert "error" in use("apply_patch", **arguments) and contents(root) == {"a": b"1\n"}


def test_an_anchor_may_be_the_start_of_a_line_and_serve_two_hunks(root, use):
    plant(root, {"a": b"x\n@app.get('/')\nx\nmid\ny\n"})
    use("apply_patch", patch="*** Update File: a\n@@ @app.get\n-x\n+1\n@@ @app.get\n-y\n+2")
    assert contents(root) == {"a": b"x\n@app.get('/')\n1\nmid\n2\n"}


@pytest.mark.parametrize(
    "second",
    [
        "*** Update File: b\n-absent\n+x",
        "*** Add File: b\n+x",
        "*** Delete File: none",
        "*** Add File: ../out\n+x",
        "*** Add File: b/c\n+x",
    ],
)
def test_if_one_file_cannot_change_none_does(root, use, second):
    plant(root, files := {"a": b"1\n", "b": b"2\n"})
    assert "error" in use("apply_patch", patch=f"*** Update File: a\n-1\n+one\n{second}")
    assert contents(root) == files


def test_a_failure_while_putting_files_in_place_is_rolled_back(root, use, monkeypatch):
    plant(root, files := {"a": b"1\n", "b": b"2\n"})
    replace = os.replace

    def fail_on_b(source, target, **folders):
        if target == "b":
            raise OSError(5, "Input/output error")
        replace(source, target, **folders)

    monkeypatch.setattr(os, "replace", fail_on_b)
    assert "Input/output" in use("apply_patch", patch="*** Update File: a\n-1\n+x\n*** Update File: b\n-2\n+y")["error"]
    assert contents(root) == files


def test_line_endings_and_a_bom_survive_and_wrong_line_numbers_do_no_harm(root, use):
    plant(root, {"f": b"\xef\xbb\xbfa \r\nb\r\n\xff\r\n"})
    use("apply_patch", patch="--- f\n+++ f\n@@ -70,9 +70,1 @@\n a\n-b\n+c\n+d\n")
    assert contents(root) == {"f": b"\xef\xbb\xbfa \r\nc\r\nd\r\n\xff\r\n"}


def test_find_and_edits_work_on_one_file(root, use):
    plant(root, {"f": b"a a a b"})
    assert use("apply_patch", path="f", find="a", replace="x", occurrence=2)["replacements"] == 1
    edits = [{"old_text": "a", "new_text": "y", "replace_all": True}, {"old_text": "none", "new_text": ""}]
    result = use("apply_patch", path="f", edits=edits)
    assert (result["partial"], result["applied_edits"], result["failed_edits"][0]["index"]) == (True, 1, 1)
    assert contents(root) == {"f": b"y x y b"} and "either" in use("apply_patch", path="f")["error"]


LINES = st.lists(st.sampled_from(["a\n", "b\n", "\n", " c\n", "-- d\n", "@@\n", "*** e\n"]), max_size=12)


@given(LINES, LINES, st.integers(0, 3))
def test_any_unified_diff_turns_the_old_text_into_the_new(old, new, context):
    if old != new:
        (patch,) = parse_patch("".join(difflib.unified_diff(old, new, "f", "f", n=context)))
        assert apply_hunks("".join(old).encode(), patch, b"\n") == "".join(new).encode()


PIECES = [
    "*** Update File: f",
    "*** Move to: g",
    "*** End of File",
    "--- f",
    "+++ f",
    "@@",
    "@@ a",
    "@@ -9,0 +1 @@",
    "\\ No",
]


GIT_PIECES = [
    *("diff --git a/f b/f", 'diff --git "a/\\303" "b/\\x"', "diff --git ", "new file mode 100644", "old mode 120000"),
    *("rename from f", "rename to g", 'copy to "\\u20ac"', "--- /dev/null", "+++ /dev/null", "@@ -0,0 +1 @@", "```"),
]


@settings(derandomize=True)
@given(st.lists(st.sampled_from([*PIECES, *GIT_PIECES, "-a", "+b", " a", "", "junk"])), LINES)
def test_any_text_applies_or_gives_a_tool_error(lines, old):
    try:
        results = [apply_hunks("".join(old).encode(), patch, b"\n") for patch in parse_patch("\n".join(lines))]
    except ToolError:
        return
    assert all(isinstance(result, bytes) for result in results)
