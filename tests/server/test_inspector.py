"""The inspector, in real Chromium, on the memory of `make inspect`."""

import json
import re
import shutil

import pytest
from fastapi import FastAPI
from langchain_core.documents import Document
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from graphs.example_memory import LESSONS, fill
from langmem_nodes import Memory
from langmem_nodes.server import create_app
from tests.support.chat import Chat
from tests.support.http_server import TOKEN, running

pytestmark = pytest.mark.xdist_group("chromium")
expect.set_options(timeout=30_000)

SCREENS = ["overview", "records", "review", "timeline", "turns", "query?q=dinner&budget=150", "lessons", "documents"]
MARKUP = "<img src=x onerror=window.ran=1><b id=bold>"


@pytest.fixture(scope="module")
def memory(tmp_path_factory):
    """The tests only read the example's users, and change users of their own."""
    folder = tmp_path_factory.mktemp("example")
    fill(str(folder))
    with Memory(folder) as memory:
        yield memory
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def site(memory):
    """It is mounted in another app, whose users sign in by a cookie."""
    app = FastAPI()
    app.mount("/memory", create_app(memory, token=TOKEN, auth=lambda request: request.cookies.get("user")))
    with running(app) as address:
        yield f"{address}/memory/"


@pytest.fixture
def visitor(chromium):
    with chromium.new_context() as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def tab(chromium):
    """The operator's tests share it, since a new one starts a process. Its errors and requests are listed."""
    with chromium.new_context(reduced_motion="reduce") as context:
        page, errors, requested = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: requested.append(request.url))
        yield page, errors, requested


@pytest.fixture
def page(tab, site):
    page, errors, requested = tab
    errors.clear()
    requested.clear()
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"{site}#token={TOKEN}")
    expect(page.get_by_role("heading", name="Users")).to_be_visible()
    yield page
    page.goto("about:blank")
    assert errors == []
    assert all(url.startswith(site) and TOKEN not in url for url in requested)


def show(page, address):
    page.evaluate(
        """address => new Promise(shown => {
            addEventListener("hashchange", shown, { once: true });
            location.hash = address;
        })""",
        f"#/{address}",
    )
    expect(page.locator("[aria-busy]")).to_have_count(0)


def press(page, name):
    dialogs = page.get_by_role("dialog")
    (dialogs.last if dialogs.count() else page).get_by_role("button", name=name, exact=True).first.click()


def test_every_screen_loads_and_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    of_scopes = [f"{scope}/{screen}" for scope in ("users/ada", "users/nobody") for screen in SCREENS]
    for address in ["health", "api", "users", "shared/overview?tenant=northwind", *of_scopes]:
        show(page, address)
        assert page.locator(".error").all_inner_texts() == [], address
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
        assert not re.search(r"undefined|NaN|\[object|Invalid Date", page.inner_text("body")), address
    expect(page.get_by_text("No documents")).to_be_visible()


def test_from_a_search_to_a_records_story_by_keyboard_and_back_after_a_reload(page):
    page.keyboard.press("/")
    page.keyboard.type("ada")
    expect(page.get_by_text("1 user", exact=True)).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("section", has_text="People")).to_contain_text("Maya")
    expect(page.locator("section", has_text="Profile")).to_contain_text("Trondheim")
    page.keyboard.press("2")
    page.get_by_label("Status").select_option("superseded")
    page.get_by_role("searchbox").fill("bergen")
    expect(page.locator("a.row")).to_have_count(1)
    page.get_by_role("searchbox").blur()
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.reload()
    panel = page.get_by_role("dialog")
    expect(panel.locator("section", has_text="It replaced")).to_contain_text("I live in Oslo")
    expect(panel.locator("blockquote")).to_have_text("Big news: I moved to Bergen.")
    page.keyboard.press("Escape")
    expect(page.locator("a.row")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("bergen")
    assert "record=" not in page.url and TOKEN not in page.url


def test_add_edit_forget_and_undo(page, memory):
    scope = memory.user("editor")
    show(page, "users/editor/records")
    press(page, "Add a record")
    page.get_by_label("Statement").fill("   ")
    press(page, "Add")
    expect(page.get_by_role("alert")).to_contain_text("something in it")
    page.get_by_label("Statement").fill("I keep wasps")
    press(page, "Add")
    page.get_by_role("link", name="I keep wasps").click()
    expect(page.get_by_role("dialog", name="Record", exact=True)).to_be_visible()
    press(page, "Edit")
    page.get_by_label("Statement").fill("I keep bees")
    press(page, "Save")
    expect(page.locator(".statement")).to_have_text("I keep bees")
    press(page, "Forget")
    expect(page.get_by_role("button", name="Restore")).to_be_visible()
    assert scope.records() == []
    press(page, "Undo")
    expect(page.get_by_role("button", name="Forget")).to_be_visible()
    assert [record.text for record in scope.records()] == ["I keep bees"]


def test_pausing_and_forgetting_a_subject(page, memory):
    scope = memory.user("private")
    scope.observe("I drive a purple van")
    show(page, "users/private/overview")
    press(page, "Forget…")
    page.get_by_label("A few words").fill("my van")
    press(page, "Show what would go")
    expect(page.get_by_role("dialog", name="Forget all about")).to_contain_text("I drive a purple van")
    assert scope.records()
    press(page, "Forget")
    expect(page.get_by_role("status")).to_contain_text("Forgot")
    assert scope.records() == []
    press(page, "Undo")
    expect(page.get_by_role("link", name="1 Active records")).to_be_visible()
    press(page, "Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert scope.is_paused()


def test_settling_exporting_and_erasing(page, memory):
    scope = memory.user("unsure")
    scope.observe(["My rent is 900 euros", "My rent is 950 euros", "Maybe I should learn Portuguese"])
    show(page, "users/unsure/review")
    page.locator(".side-of", has_text="900").get_by_role("button").click()
    expect(page.locator(".side-of")).to_have_count(0)
    press(page, "Reject")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    assert [record.text for record in scope.records()] == ["My rent is 900 euros"]
    show(page, "users/unsure/overview")
    with page.expect_download() as download:
        press(page, "Export")
    assert list(map(json.loads, download.value.path().read_text(encoding="utf-8").splitlines())) == scope.export()
    press(page, "Erase…")
    page.get_by_label("to confirm").fill("ada")
    press(page, "Erase")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was erased")
    assert scope.records()
    page.get_by_label("to confirm").fill("unsure")
    press(page, "Erase")
    expect(page.get_by_role("status")).to_contain_text("Erased 3 records")
    assert "unsure" not in memory.users()


def test_a_tenants_documents_imports_lessons_and_erasure(page, memory, tmp_path):
    scope = memory.user("gus", tenant="quarry")
    lesson = scope.learn(**dict(zip(("situation", "action", "outcome", "lesson"), LESSONS[0], strict=False))).record
    show(page, "users/gus/lessons?tenant=quarry")
    press(page, "It helped")
    expect(page.locator(".record-of")).to_contain_text("Helped 1")
    assert scope.get(lesson.id).confidence > lesson.confidence

    show(page, "shared/documents?tenant=quarry")
    press(page, "Add a document")
    page.get_by_label("Name").fill("hours.md")
    page.get_by_label("Text").fill("The gate opens at six.")
    press(page, "Add")
    expect(page.locator(".rows")).to_contain_text("hours.md")
    assert "at six" in scope.context("When does the gate open?").text
    press(page, "Remove")
    press(page, "Remove")
    expect(page.get_by_text("No documents")).to_be_visible()

    (file := tmp_path / "old.jsonl").write_text('{"text": "I keep bees"}\n{"oops": 1}\n')
    show(page, "users/gus/overview?tenant=quarry")
    press(page, "Import")
    page.get_by_label("File", exact=True).set_input_files(file)
    press(page, "Import")
    expect(page.get_by_role("alert")).to_contain_text("1 of 2 items could not be read")
    press(page, "Cancel")

    show(page, "users?tenant=quarry")
    press(page, "Erase tenant")
    page.get_by_label("to confirm").fill("quarry")
    press(page, "Erase")
    expect(page.get_by_role("status")).to_contain_text("Erased 2 records")


def test_turns_a_query_and_the_timeline_tell_why(page, memory):
    show(page, "users/ada/turns")
    expect(page.locator(".turn").first.locator(".was")).to_have_text("I moved to Bergen.")
    assert "blue van" not in page.locator("main").text_content()
    show(page, "users/ada/query?q=What should I cook?&budget=120")
    assert (
        page.locator("pre.block").text_content()
        == memory.user("ada").context("What should I cook?", max_tokens=120).text
    )
    press(page, "Why not?")
    expect(page.locator(".verdict")).to_contain_text("over the budget")
    page.get_by_label("Find a record").fill("live Oslo")
    page.locator("section", has_text="missing").get_by_role("button", name="Why not?").click()
    expect(page.locator(".verdict")).to_contain_text("not active")
    show(page, "users/ada/timeline")
    home = page.locator(".lane", has_text="Bergen").locator(".lane-name")
    expect(home).to_contain_text("Trondheim")
    page.get_by_role("slider").fill("200")
    page.reload()
    expect(home).to_have_text("I moved to Bergen.")


def test_remembered_text_stays_text(page, memory):
    scope = memory.user(f"a/{MARKUP}", tenant=MARKUP)
    Chat(memory, reply=MARKUP).say(f"My name is {MARKUP}", user=f"a/{MARKUP}", thread=MARKUP, tenant_id=MARKUP)
    scope.remember(f"I like {MARKUP}", tags=[MARKUP], metadata={MARKUP: MARKUP})
    scope.add_documents([Document(MARKUP, metadata={"source": f"javascript:{MARKUP}"})])
    show(page, "users?q=onerror")
    page.locator("main a.row").first.click()
    for name in ("Timeline", "Turns", "Documents", "Records"):
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("main .region").first).to_contain_text(MARKUP)
        assert page.locator("#bold, main img, [href^=javascript]").count() == 0
    page.get_by_role("link", name="I like").click()
    expect(page.get_by_role("dialog").locator("pre").first).to_contain_text(MARKUP)
    assert page.locator("#bold").count() == 0 and page.evaluate("window.ran") is None


def test_an_odd_id_breaks_no_list_and_one_of_dots_can_be_opened(page, memory):
    for user in ("..", "half \ud83d"):
        memory.user(user, tenant="odd").remember("I keep bees")
    show(page, "users?tenant=odd")
    expect(page.get_by_text("2 users", exact=True)).to_be_visible()
    show(page, "users/../overview?tenant=odd")
    page.get_by_role("link", name="Records", exact=True).click()
    expect(page.get_by_role("link", name="I keep bees")).to_be_visible()


def test_a_failure_can_be_retried_and_the_theme_is_kept(page):
    page.route("**/records?*", lambda route: route.abort(), times=1)
    show(page, "users/bo/records")
    expect(page.get_by_role("alert")).to_contain_text("The server did not answer")
    press(page, "Try again")
    expect(page.get_by_role("link", name="Toronto")).to_be_visible()
    colour = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(colour)
    press(page, "Light or dark")
    page.reload()
    assert page.evaluate(colour) != light


def test_a_route_can_be_tried_from_the_reference(page, site):
    page.goto(f"{site}docs")
    route = page.locator(".route", has_text="/{user}/recall")
    route.locator("summary").click()
    route.locator("[name=user]").fill("ada")
    route.get_by_role("button", name="Send").click()
    expect(route.locator("pre")).to_contain_text("What should I cook when my sister visits?")


def test_signing_in_leads_to_the_shared_address(visitor, site):
    visitor.goto(f"{site}#/users/bo/records")
    visitor.get_by_label("Token").fill("stale")
    press(visitor, "Open")
    expect(visitor.get_by_role("alert")).to_contain_text("not this server's")
    visitor.get_by_label("Token").fill(TOKEN)
    press(visitor, "Open")
    expect(visitor.get_by_role("link", name="Toronto")).to_be_visible()


def test_a_signed_in_user_sees_their_own_memory_which_another_site_cannot_touch(visitor, site, memory, serve):
    visitor.context.add_cookies([{"name": "user", "value": "bo", "url": site.removesuffix("memory/")}])
    visitor.goto(site)
    expect(visitor.locator("section", has_text="Profile")).to_contain_text("Toronto")
    expect(visitor.get_by_role("link", name="Users")).to_have_count(0)
    show(visitor, "users/ada/records")
    expect(visitor.get_by_role("alert")).to_contain_text("not yours")

    visitor.goto(serve(HTMLResponse("<h1>A neighbour</h1>")))
    url = f"{site}v1/users/bo/records/{memory.user('bo').records()[0].id}/reject"
    with visitor.expect_response(url) as answer:
        visitor.evaluate(
            """action => {
                const form = Object.assign(document.createElement("form"), { method: "POST", action });
                document.body.appendChild(form).submit();
            }""",
            url,
        )
    assert answer.value.status == 403 and "user=bo" in answer.value.request.all_headers()["cookie"]
    assert memory.user("bo").records(status="forgotten") == []
