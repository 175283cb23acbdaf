"""A glob gives every file that it names, once, or says why it cannot."""

import pytest
import yaml

from support.text import plain_text_run

NAMES = ["top.txt", "a/middle.TXT", "a/b/deep.txt", "a/b/other.md", "é/é.txt", "a/.git/no.txt", "__MACOSX/no.txt"]


@pytest.fixture
def folder(work):
    folder = work.path()
    for name in NAMES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("some text")
    return folder


def found(work, folder, pattern):
    run = work.train(plain_text_run(work, "bytes", b"", path=f"{folder}/{pattern}"))
    paths = yaml.safe_load((run.output / "run.yaml").read_text())["train_dataset"]["path"]
    return [path.removeprefix(f"{folder}/") for path in paths], run.stderr


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("**/*.txt", "a/b/deep.txt a/middle.TXT top.txt é/é.txt"),
        ("**/**/*.txt", "a/b/deep.txt a/middle.TXT top.txt é/é.txt"),
        ("a/**", "a/b/deep.txt a/b/other.md a/middle.TXT"),
        ("a/**/*", "a/b/deep.txt a/b/other.md a/middle.TXT"),
        ("**/b/*.md", "a/b/other.md"),
        ("*/*.txt", "a/middle.TXT é/é.txt"),
        ("?/?.txt", "é/é.txt"),
        ("[a-c]/.git/*", "a/.git/no.txt"),
    ],
)
def test_a_glob_finds_its_files_at_every_depth(work, folder, pattern, names):
    paths, stderr = found(work, folder, pattern)
    assert paths == names.split() and "warning" not in stderr


def test_links_are_followed_but_not_in_a_circle(work, folder):
    (folder / "a/b/up").symlink_to(folder / "a")
    (folder / "a/accents").symlink_to(folder / "é")
    (folder / "a/unmounted").symlink_to("nowhere")
    paths, stderr = found(work, folder, "a/**/*.txt")
    assert paths == ["a/accents/é.txt", "a/b/deep.txt", "a/middle.TXT"]
    assert "a/unmounted is a link to something that does not exist" in stderr


def test_stars_that_are_part_of_a_name_get_a_warning(work, folder):
    paths, stderr = found(work, folder, "**.txt")
    assert paths == ["top.txt"] and "** looks into folders only where it stands alone" in stderr


def test_a_folder_that_cannot_be_read_is_not_passed_over(work, folder):
    (folder / "a/knot").symlink_to("knot")
    assert f"{folder}/a/knot" in work.refusal(plain_text_run(work, "bytes", b"", path=f"{folder}/*/*/*.txt"))
