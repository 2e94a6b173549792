"""Editing policies in the console."""

from playwright.sync_api import expect

from harness.admin import Admin
from harness.console import assert_fits, click, confirm, follow, question
from harness.events import MIB, bad, good
from harness.topics import unique


def text_of(page):
    return page.get_by_label("Policy text")


def test_two_people_edit_one_policy_and_neither_loses_their_text(gate, topic, page):
    admin, name = Admin(gate), unique("shop")
    admin.put_policy(name, 201, topics=[topic])
    page.goto(f"{gate.admin_url}/#/policies/{name}")
    mine = f'topics = ["{topic}"]\nevolution = "frozen"'
    text_of(page).fill(mine)
    admin.put_policy(name, 200, "*", topics=[topic], mode="observe")
    conflict = page.locator(".conflict")
    expect(conflict).to_contain_text("ada")
    expect(conflict.locator("ins")).to_have_text(['mode = "observe"'])
    assert_fits(page)

    follow(page, "Topics")
    page.go_back()
    page.reload()
    expect(text_of(page)).to_have_value(mine)
    click(page, "Roll back…")
    confirm(page, "Roll back")
    expect(page.locator(".history tbody tr")).to_have_count(3)
    expect(text_of(page)).to_have_value(mine)

    click(page, "Save over it…")
    expect(question(page).locator("ins")).to_contain_text(['evolution = "frozen"'])
    admin.put_policy(name, 200, "*", topics=[topic], mode="block")
    click(question(page), "Save my text")
    expect(question(page).locator("del")).to_contain_text(['mode = "block"'])
    confirm(page, "Save my text")
    expect(page.get_by_role("status")).to_have_text("Saved, and in force.")
    assert admin.get(f"policies/{name}")["text"] == mine
    expect(page.get_by_text("unsaved")).to_have_count(0)


def test_a_rollback_names_its_topics_and_stops_if_the_policy_has_changed(gate, topic, raw, page):
    admin, name = Admin(gate), unique("shop")
    raw(gate, topic).produce([good(1)])
    first = admin.put_policy(name, 201, topics=[topic])
    admin.put_policy(name, 200, "*", topics=["elsewhere"])
    page.goto(f"{gate.admin_url}/#/policies/{name}")
    click(page, "Roll back…")
    expect(question(page).locator("td")).to_have_text([topic, "default", name])
    latest = admin.put_policy(name, 200, "*", topics=["somewhere"])
    click(question(page), "Roll back")
    expect(question(page).locator("del")).to_contain_text(["somewhere"])
    assert admin.get(f"policies/{name}") == latest
    confirm(page, "Roll back")
    expect(text_of(page)).to_have_value(first["text"])

    click(page, "Delete…")
    expect(question(page).get_by_role("link")).to_have_text([topic])
    confirm(page, "Delete")
    expect(page.get_by_text("There is no policy of this name now")).to_be_visible()
    expect(page.get_by_role("status")).to_be_hidden()


def test_a_note_lasts_only_as_long_as_its_text(kafka, new_gate, topic, raw, page):
    gate = new_gate(kafka, {"oversize": "dead-letter"})
    raw(gate, topic).produce([good(1), bad(2), good(3, 2 * MIB)])
    Admin(gate).put_policy("other", 201, topics=["taken.*"])
    page.goto(f"{gate.admin_url}/#/policies")
    page.get_by_label("Policy name").fill("shop")
    text_of(page).fill('topics = ["taken.*"]')
    click(page, "Dry run")
    expect(page.get_by_role("alert").get_by_text("Line 1")).to_be_visible()

    allowing = f'topics = ["{topic}"]\nallow = ["payload-mismatch"]'
    text_of(page).fill(allowing)
    click(page, "Dry run")
    status = page.get_by_role("status")
    expect(status).to_contain_text("1 of 1 waiting dead letter would pass")
    expect(status).to_contain_text("1 waiting dead letter could not be tried")
    text_of(page).fill(allowing + "\n")
    expect(status).to_be_hidden()

    click(page, "Save")
    expect(status).to_have_text("Saved, and in force.")
    text_of(page).fill(allowing)
    expect(status).to_be_hidden()
    click(page, "Drop draft…")
    confirm(page, "Drop it")
    expect(text_of(page)).to_have_value(allowing + "\n")


def test_a_mistake_is_shown_at_its_line_in_a_file_and_in_the_editor(kafka, new_gate, page):
    gate = new_gate(kafka, {"mode": "dead-letter"})
    mistaken = 'topics = ["shop.*"]\nallow = [\n  "field-removed",\n  "type-widend",\n]\n'
    page.goto(f"{gate.admin_url}/#/policies")
    page.get_by_label("Policy name").fill("shop")
    text_of(page).fill(mistaken)
    click(page, "Save")
    expect(page.locator(".mistaken")).to_have_text('"type-widend",')
    expect(page.get_by_role("alert")).to_contain_text("Line 4: ")
    assert [it["name"] for it in Admin(gate).get("policies")["policies"]] == ["tests"]

    file = gate.policies / "tests.toml"
    sound = file.read_text()
    file.write_text(mistaken)
    follow(page, "Topics")
    follow(page, "See the mistake")
    note = page.locator(".note", has_text="tests.toml, line 4")
    expect(note.locator("pre")).to_have_text('"type-widend",')
    file.write_text(sound)
    expect(note).to_be_hidden()


def test_the_longest_name_leaves_every_page_its_columns(gate, topic, raw, page):
    name = "w" * 128
    raw(gate, topic).produce([good(1)])
    Admin(gate).put_policy(name, 201, topics=[topic])
    for address in ("audit", f"policies/{name}", f"topics/{topic}"):
        page.goto("about:blank")
        page.goto(f"{gate.admin_url}/#/{address}")
        expect(page.get_by_role("link", name=name)).to_be_visible()
        expect(page.locator("table").first).to_be_visible()
        assert_fits(page)
    follow(page, "Audit")
    expect(page.get_by_role("columnheader", name="Who")).to_be_in_viewport(ratio=1)
