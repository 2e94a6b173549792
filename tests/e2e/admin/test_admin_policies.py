"""Policies through the admin API: edits, their rank against files, and dry runs."""

import json

import httpx
import pytest

from harness.admin import Admin
from harness.events import MIB, avro, avro_schema, bad, good, record, with_dropped_column
from harness.operator import Operator
from harness.registry_port import RegistryPort
from harness.state_topic import edits
from rig.process import wait_for


@pytest.fixture
def pair(kafka, new_gate):
    first = new_gate(kafka)
    own_topics = {"state_topic": first.state_topic, "dead_letter_topic": first.dead_letter_topic}
    return first, new_gate(kafka, **own_topics)


def governor(admin, topic):
    answer = admin.get(f"topics/{topic}/policy")
    return answer["policy"], answer["source"]


@pytest.mark.quick
def test_a_stored_policy_governs_on_every_sidecar_and_after_a_crash(kafka, pair, topic, raw):
    here, there = pair
    Admin(here).put_policy("lenient", 201, topics=[topic], mode="observe")
    raw(here, topic).produce([bad(1)])
    other = Admin(there)
    wait_for("the other sidecar", lambda: governor(other, topic) == ("lenient", "stored"))
    raw(there, topic).produce([bad(2)])
    there.crash_and_restart()
    raw(there, topic).produce([bad(3)])
    assert kafka.stored(topic) == [bad(1), bad(2), bad(3)]


def test_an_edit_never_overwrites_one_it_has_not_seen(pair, background):
    admins = [Admin(gate) for gate in pair]
    first = admins[0].put_policy("shop", 201, topics=["shop.*"])
    admins[1].put_policy("shop", 428, topics=["shop.*"])
    admins[1].call("GET", "policies/shop", 304, headers={"If-None-Match": first["etag"]})

    def replace(number):
        url = f"{pair[number % 2].admin_url}/v1/policies/shop"
        text, headers = f"topics = ['shop.{number}']", {"If-Match": first["etag"]}
        return httpx.put(url, content=text, headers=headers, timeout=60, trust_env=False)

    statuses = [answer.status_code for answer in background.map(replace, range(8))]
    assert sorted(statuses) == [200] + [412] * 7
    for admin in admins:
        assert admin.get("policies/shop")["patterns"] == [f"shop.{statuses.index(200)}"]
    admins[0].call("DELETE", "policies/shop", 412, headers={"If-Match": first["etag"]})
    assert len(admins[0].get("audit")["entries"]) == 2


def test_a_bad_policy_is_refused_whole_and_any_revision_can_come_back(kafka, new_gate):
    admin = Admin(new_gate(kafka))
    first = admin.put_policy("shop", 201, topics=["shop.*"], mode="observe")
    refusal = admin.put_policy("shop", 422, "*", topics=["shop.*"], mod="block", allow=["all"])
    assert "did you mean `mode`?" in refusal["mistakes"][0]["message"]
    assert len(refusal["mistakes"]) == 2
    for policy, cause in [
        ({"topics": ["shop.*"]}, "also in the stored policy `shop`"),
        ({"topics": ["big"], "oversize": "claim-check"}, "needs --store"),
    ]:
        assert cause in admin.put_policy("other", 422, **policy)["detail"]
    assert admin.get("policies")["policies"] == [first]

    admin.put_policy("shop", 200, first["etag"], topics=["shop.*"], mode="block")
    admin.call("DELETE", "policies/shop", 204)
    admin.get("policies/shop", 404)
    admin.post("policies/shop/rollback", 404, revision=3)
    assert admin.post("policies/shop/rollback", 201, revision=1)["text"] == first["text"]
    history = admin.get("policies/shop/history")["revisions"]
    assert [(it["revision"], it["restores"]) for it in history[:2]] == [(4, 1), (3, None)]
    newest = admin.get("audit", limit=3)["entries"]
    older = admin.get("audit", before=newest[-1]["offset"])["entries"]
    actions = ["policy-rolled-back", "policy-deleted", "policy-stored", "policy-stored"]
    assert [(it["action"], it["by"]) for it in newest + older] == [
        (action, "ada (127.0.0.1)") for action in actions
    ]


def test_files_reload_by_themselves_and_give_way_to_stored_policies(kafka, new_gate):
    gate = new_gate(kafka)
    admin = Admin(gate)
    assert governor(admin, "shop.orders") == ("default", "built-in")
    assert governor(admin, gate.state_topic) == (None, None)
    gate.write_policy("shop", {"topics": ["shop.*"]})
    wait_for("the new file", lambda: governor(admin, "shop.orders") == ("shop", "file"))
    admin.call("DELETE", "policies/shop", 409)

    admin.put_policy("wide", 201, topics=["s*"])
    answer = admin.get("topics/shop.orders/policy")
    assert [match["policy"] for match in answer["matches"]] == ["shop", "wide"]
    assert "`shop.*` is the most specific" in answer["why"]
    assert admin.put_policy("shop", 200, "*", topics=["elsewhere"])["replaces_file"]
    assert governor(admin, "shop.orders") == ("wide", "stored")
    admin.call("DELETE", "policies/shop", 204)

    gate.write_policy("shop", {"topics": ["other.*"], "evoluton": "none"})
    gate.process.wait_for("the complaint", lambda: "evoluton" in gate.log())
    assert governor(admin, "shop.orders") == ("shop", "file")
    (gate.policies / "shop.toml").unlink()
    wait_for("the file to go", lambda: governor(admin, "shop.orders") == ("wide", "stored"))


def test_a_dry_run_foretells_what_a_policy_does_and_changes_nothing(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    admin = Admin(gate)
    raw(gate, topic).produce([good(1), good(2), with_dropped_column(3), bad(4)])
    state = edits(kafka, gate)

    path, lenient = f"topics/{topic}/dry-run", f"topics = ['{topic}']\nallow = ['field-removed']"
    report = admin.post(path, policy=lenient)
    letters = report["dead_letters"]
    assert (report["governs"], report["recent"]["passed"], letters["passed"]) == (True, 2, 1)
    assert [(it["rule"], it["count"]) for it in letters["findings"]] == [("payload-mismatch", 1)]
    report = admin.post(path, policy="topics = ['other']\nformat = 'avro'", events=1)
    assert (report["governs"], report["recent"]["refused"]) == (False, 1)
    assert admin.post(path, 422, policy="\nmode = 1")["mistakes"][0]["line"] == 2
    admin.post("topics/no-such-topic/dry-run", 404)

    schema = {"format": "json-schema", "text": json.dumps({"properties": {"id": {"maximum": 1}}})}
    recent = admin.post(path, schema=schema)["recent"]
    assert (recent["passed"], recent["refused"], recent["findings"][0]["path"]) == (1, 1, "id")
    assert edits(kafka, gate) == state

    admin.call("PUT", "policies/lenient", 201, json={"text": lenient})
    assert Operator(gate).replay("--rule", "field-removed")["replayed"] == 1


def test_a_dry_run_tries_an_avro_schema_on_the_baseline_and_the_events(kafka, new_gate, topic, raw):
    gate, schema = new_gate(kafka), avro_schema(id="int")
    schema_id = RegistryPort(gate).register(f"{topic}-value", schema)
    raw(gate, topic).produce([record(1, avro(schema_id, schema, {"id": 1}))])

    def try_out(text, status=200):
        schema = {"format": "avro", "text": text}
        return Admin(gate).post(f"topics/{topic}/dry-run", status, schema=schema)

    same = try_out(json.dumps(schema))
    assert (same["schema"]["refusal"], same["recent"]["passed"]) == (None, 1)
    grown = try_out(json.dumps(avro_schema(id="int", total="long")))
    assert grown["schema"]["columns"][1]["differences"][0]["rule"] == "required-field-added"
    assert "`total`" in grown["schema"]["refusal"]
    assert "`total`" in grown["recent"]["findings"][0]["reason"]
    assert "cannot be read" in try_out("{", 422)["detail"]


def test_a_conflict_shows_the_edit_that_came_first(gate, name):
    admin, path = Admin(gate), f"policies/{name}"
    read = admin.put_policy(name, 201, topics=[name])
    theirs = {"headers": {"From": "bo", "If-Match": read["etag"]}}
    saved = admin.call("PUT", path, content=f"topics = ['{name}']\nmode = 'block'", **theirs)

    conflict = admin.put_policy(name, 412, read["etag"], topics=[name], mode="observe")
    assert (conflict["current"], conflict["latest"]["by"]) == (saved, "bo (127.0.0.1)")
    mine = admin.put_policy(name, 200, conflict["current"]["etag"], topics=[name], mode="observe")

    admin.call("DELETE", path, 204, headers={"From": "bo"})
    conflict = admin.put_policy(name, 412, mine["etag"], topics=[name])
    assert (conflict["current"], conflict["latest"]["text"]) == (None, None)


def test_a_rollback_does_what_its_preview_showed_or_nothing(kafka, gate, name, raw):
    admin, path = Admin(gate), f"policies/{name}/rollback"
    held, left = kafka.create_topic(f"{name}.a"), kafka.create_topic(f"{name}-b")
    old = admin.put_policy(name, 201, topics=[f"{name}.*"], allow=["field-removed"])
    new = admin.put_policy(name, 200, "*", topics=[held, left])
    raw(gate, held).produce([good(1), with_dropped_column(2)])

    def roll_back(preview, status):
        order = {"json": {"revision": old["revision"]}, "headers": {"If-Match": preview["etag"]}}
        return admin.call("POST", path, status, **order)

    stale = admin.get(path, revision=old["revision"])
    assert (stale["text"], stale["current_text"]) == (old["text"], new["text"])
    assert stale["topics"] == [
        {"topic": left, "policy_before": name, "policy_after": "default"},
        {"topic": held, "policy_before": name, "policy_after": name},
    ]
    assert [it["topic"] for it in stale["lets_through"]] == [held]

    kafka.create_topic(f"{name}.c")
    assert roll_back(stale, 412)["current"] == new
    assert roll_back(admin.get(path, revision=old["revision"]), 200)["text"] == old["text"]


def test_a_dry_run_refuses_what_saving_does_and_tells_what_it_skipped(gate, topic, raw):
    admin, path = Admin(gate), f"topics/{topic}/dry-run"
    saved = admin.put_policy(topic, 201, topics=[topic], oversize="dead-letter")
    for name, text, status in [
        ("other", f"topics = [\n  'free',\n  '{topic}',\n]", 422),
        ("other", "topics = ['big']\noversize = 'claim-check'", 422),
        (".hidden", "topics = ['free']", 400),
    ]:
        refusal = admin.call("PUT", f"policies/{name}", status, content=text)
        assert admin.post(path, status, name=name, policy=text) == refusal

    raw(gate, topic).produce([good(1), good(2, size=3 * MIB)])
    letters = admin.post(path, name=topic, policy=saved["text"])["dead_letters"]
    [because] = letters["skipped_because"]
    assert (letters["skipped"], because["count"]) == (1, 1)
    assert "size" in because["reason"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_a_mistake_in_a_list_is_reported_at_its_own_line(gate, name, line_end):
    admin = Admin(gate)

    def lines(*text):
        content = "\ufeff" + line_end.join(text)
        refusal = admin.call("PUT", "policies/other", 422, content=content)
        return [it["line"] for it in refusal["mistakes"]]

    topics = ["topics = [", "  'fine',", "  'shop.(a|b)',", "  7,", "]"]
    allow = ["allow = [", "  'type-widened',", "  'type-widend',", "]"]
    assert sorted(lines(*topics, *allow, "[renamed]", "a = 'b'", "c = 1")) == [3, 4, 8, 12]
    assert lines("topics = [", "  'fine',", f"  '{gate.state_topic}',", "]") == [3]
    admin.put_policy(name, 201, topics=[name])
    assert lines("topics = [", "  'fine',", f"  '{name}',", "]") == [3]
