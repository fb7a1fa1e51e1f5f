import os
from pathlib import Path

import pytest
from langchain_core.documents import Document

LEAVE, REFUNDS = "Staff get 25 days of paid leave a year.", "Refunds take 14 days."


@pytest.fixture
def files(tmp_path, cli):
    for folder, text in (("hr", LEAVE), ("shop", REFUNDS)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "README.md").write_text(text)
    return tmp_path.resolve()


def stored(scope):
    return {record.source.document: record.text for record in scope.records(kinds=["knowledge"])}


def test_files_of_one_name_stay_apart_and_are_cited_apart(cli, ada, files):
    for folder in ("hr", "shop"):
        os.chdir(files / folder)
        assert cli("ingest", "README.md", "--json").json["replaced"] == []
    assert stored(ada) == {"README.md": LEAVE, "shop/README.md": REFUNDS}
    assert cli("ingest", "--remove", ".", "-y", "--json").json["removed"] == [str(files / "shop/README.md")]
    assert cli("ingest", "--remove", "README.md", "-y").code == 3
    assert stored(ada) == {"README.md": LEAVE}


def test_a_file_is_the_same_from_every_folder_and_through_a_link(cli, ada, files):
    cli("ingest", "shop")
    (files / "latest").symlink_to("shop")
    for days, (folder, name) in enumerate([("shop", "README.md"), ("hr", "../shop"), (".", "latest/README.md")]):
        (files / "shop/README.md").write_text(f"Returns are free for {days} weeks.")
        os.chdir(files / folder)
        assert f"Replaced {files / 'shop/README.md'}\n" in cli("ingest", name).out
        assert stored(ada) == {"shop/README.md": f"Returns are free for {days} weeks."}
    assert "Replaced" not in cli("ingest", "shop", "latest").out


def test_ingesting_a_folder_again_names_the_documents_whose_files_are_gone(cli, ada, files):
    for name in ("offer.md", "hours.md", "notes.csv"):
        (files / "shop" / name).write_text(f"This is {name}.")
    assert cli("ingest", "shop", "shop/notes.csv", "hr", "--json").json["gone"] == []
    (files / "shop/offer.md").unlink()
    (files / "shop/hours.md").write_text("")
    (files / "hr/README.md").unlink()
    result = cli("ingest", "shop", "--json")
    assert result.json["gone"] == [str(files / "shop/hours.md"), str(files / "shop/offer.md")]
    assert (result.code, result.err.count("ingest --remove"), len(stored(ada))) == (0, 2, 5)


def by_short_path(memory, name, text):
    """As release 0.1.0 stored a file."""
    memory.shared().add_documents([Document(text, id=name, metadata={"source": name})])


def test_a_document_under_a_short_path_is_replaced_by_its_own_file_only(cli, memory, ada, files):
    by_short_path(memory, "README.md", LEAVE)
    os.chdir(files / "shop")
    assert "Kept the document README.md" in cli("ingest", "README.md").err
    assert stored(ada) == {"README.md": LEAVE, "shop/README.md": REFUNDS}
    assert cli("ingest", "--remove", "README.md", "-y", "--json").json["removed"] == [str(files / "shop/README.md")]

    os.chdir(files)
    Path("hr/README.md").write_text(LEAVE.replace("25", "30"))
    assert cli("ingest", "hr", "--json").json["replaced"] == ["README.md"]
    assert stored(ada) == {"hr/README.md": LEAVE.replace("25", "30")}


def test_removing_a_folder_takes_its_short_paths_and_leaves_the_apps_documents(cli, memory, ada, files):
    by_short_path(memory, "hr/README.md", LEAVE)
    by_short_path(memory, "gone/a.md", "Old.")
    memory.shared().add_documents([Document(REFUNDS, id="policy")])
    assert cli("ingest", "--remove", ".", "gone", "-y", "--json").json["removed"] == ["gone/a.md", "hr/README.md"]
    assert stored(ada) == {"policy": REFUNDS}


def test_a_page_with_a_stray_marked_section_is_read(cli, ada):
    Path("a.html").write_text("<p>Open <![ oops ]>daily<![nonsense[x]]>.</p>")
    assert cli("ingest", "a.html").code == 0
    assert stored(ada) == {"a.html": "Open daily."}


def test_a_passage_is_found_by_its_heading_and_shown_with_it(cli, ada):
    filler = "Ask at the desk before you take anything out of the store room. " * 9
    loans = {"Drills": 3, "Ladders": 9, "Tents": 21, "Projectors": 2}
    sections = (f"## {thing}\n\n{filler}\n\nThe loan lasts {days} days.\n" for thing, days in loans.items())
    Path("loans.md").write_text("# Library of things\n" + "\n".join(sections))
    cli("ingest", "loans.md")
    found = cli("search", "--shared", "--limit", 1, "How many days does the loan of a tent last?").out
    assert ("Library of things > Tents" in found, "21 days" in found) == (True, True)
