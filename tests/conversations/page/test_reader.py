"""Reading a conversation in real Chromium."""

from types import SimpleNamespace

from playwright.sync_api import expect

from aibox.agents.inside import events
from aibox.agents.inside.events import Event
from tests.pages import look_again, served, visiting
from tests.transcripts import Claude, image

REPLY = """The **webhook** is
retried, see ![a chart](https://example.com/chart.png) and [this](javascript:alert(1)).

</div><script>document.title = "ran"</script>

| Route | ms |
|---|--:|
| /pay | 85 |

```python
def pay(): ...
```"""


def test_all_that_happened_shows_and_a_live_update_disturbs_none_of_it(browser, address, backend, shop_home):
    talk = Claude(shop_home).prompt([{"type": "text", "text": "Why twice?"}, image()]).reply(REPLY)
    talk.call("Edit", {"file_path": "/code/shop/a.sql", "old_string": "-- a", "new_string": "b"}, "edited")
    talk.call("ExitPlanMode", {"plan": "1. Look\n2. Mend"}, "approved")
    talk.tool("make", "start " + "x " * 100_000 + "the end").call("Bash", {"command": "sleep 9"}, key="slow")
    subagent = talk.subagent().prompt("find herons").tool("grep heron", "none")
    backend.live[talk.id] = {"state": "working"}
    with visiting(browser, address) as page:
        page.locator(".row").click()
        expect(page.locator(".message td.right")).to_have_text("85")
        expect(page.locator(".code .k")).to_have_text("def")
        expect(page.locator(".message.assistant")).to_contain_text("</div><script>")
        expect(page.locator(".prose a[href]")).to_have_text(["[image, not loaded: a chart]"])
        page.locator("#thread img").scroll_into_view_if_needed()
        expect(page.locator("#thread img")).to_have_js_property("naturalWidth", 1)
        expect(page.locator(".lines > div")).to_have_text(["-- a", "b"])
        expect(page.locator(".plan li")).to_have_text(["Look", "Mend"])
        page.get_by_role("button", name="Copy the code").click()
        assert page.evaluate("navigator.clipboard.readText()") == "def pay(): ...\n"
        page.get_by_text("make", exact=True).click()
        expect(page.locator("pre.output").last).to_contain_text("the end")

        for line in ("sleep 9", "find herons", "grep heron"):
            page.locator("summary", has_text=line).click()
        expect(page.locator(".subagent pre")).to_have_text("none")
        subagent.reply("No herons.")
        talk.result("slow", "slept").reply("All done.")
        look_again(page)
        for news in ("slept", "No herons.", "All done."):
            expect(page.locator("#thread").get_by_text(news)).to_be_visible()
        expect(page.locator("summary", has_text="grep heron")).to_be_focused()
        expect(page.locator(".subagent pre")).to_be_visible()
        assert page.title() == "aibox"


def test_a_search_opens_a_long_conversation_at_its_match(browser, address, shop_home):
    talk = Claude(shop_home)
    for number in range(2500):
        talk.chat(f"ask {number}", REPLY if number == 1200 else f"reply {number}")
        if number == 2000:
            talk.time = talk.subagent().chat("look", "Each webhook is retried.").time
    with visiting(browser, address) as page:
        thread, marks = page.locator("#thread"), page.locator("#thread .current mark")
        page.get_by_role("searchbox").fill("Webhook is retried ")
        page.keyboard.press("Enter")
        page.locator(".row mark").click()
        expect(marks.last).to_be_in_viewport()
        page.reload()
        expect(marks.last).to_be_in_viewport()
        assert " ".join("".join(marks.all_text_contents()).split()) == "webhook is retried"
        expect(page.get_by_role("searchbox")).to_have_value("Webhook is retried")
        expect(page.locator("#match")).to_contain_text("1 of 2")
        assert page.locator(".message").count() < 200

        top = thread.evaluate("element => element.scrollTop")
        page.keyboard.press("ArrowDown")
        expect(thread).not_to_have_js_property("scrollTop", top)
        expect(thread).to_be_focused()
        page.keyboard.press("n")
        expect(page.locator(".subagent .current mark")).to_be_in_viewport()
        page.keyboard.press("Home")
        expect(thread.get_by_text("ask 0", exact=True)).to_be_in_viewport()
        page.keyboard.press("End")
        expect(thread.get_by_text("reply 2499")).to_be_in_viewport()

        oldest = thread.get_by_text(page.locator(".message p").first.inner_text(), exact=True)
        drawn = page.locator(".message").count()
        thread.evaluate("element => element.scrollTop = 0")
        expect(page.locator(".message")).not_to_have_count(drawn)
        expect(oldest).to_be_in_viewport()


def test_a_question_whose_words_come_late_shows_them_even_after_a_blank_screen(browser, backend, shop_home):
    talk = Claude(shop_home).prompt("Ask me")
    controls = SimpleNamespace(get=lambda *_: {"text": "", "options": ["Red"], "menu": "1. Red"})
    waits = {"state": "waiting", "program": "abc123-k7mp", "waiting_for": "answer", "since": 1}
    backend.live[talk.id] = waits
    with served(backend, controls) as address, visiting(browser, address) as page:
        page.locator(".row").click()
        expect(page.get_by_role("button", name="Red", exact=True)).to_be_enabled()
        backend.live[talk.id] = waits | {"question": "Which colour?"}
        look_again(page)
        expect(page.locator(".asking")).to_contain_text("Which colour?")
        expect(page.get_by_role("button", name="Red", exact=True)).to_be_enabled()


def test_on_a_phone_a_question_shows_once_and_its_screen_only_if_that_is_needed(browser, backend, shop_home):
    plan = {"plan": "1. Look\n2. Mend"}
    talk = Claude(shop_home).prompt("Plan it").call("ExitPlanMode", plan, key="open")
    controls = SimpleNamespace(get=lambda *_: {"text": "Fetch, 1 of 2", "options": [], "menu": ""})

    def asks(event, since):
        waits = {"waiting_for": event.waiting_for, "question": event.question, "since": since}
        backend.live[talk.id] = {"state": "waiting", "program": "abc123-k7mp"} | waits

    hook = {"hook_event_name": "PermissionRequest", "tool_name": "ExitPlanMode", "tool_input": plan}
    asks(events.from_hook(hook), 1)
    phone = {"width": 390, "height": 780}
    with served(backend, controls) as address, visiting(browser, address, viewport=phone) as page:
        page.clock.install()
        page.locator(".row").click()
        expect(page.locator(".plan li").last).to_be_in_viewport()
        expect(page.locator(".asking p")).to_have_text("Go ahead with this plan?")
        expect(page.locator(".terminal pre")).to_be_hidden()
        expect(page.get_by_role("button", name="Stop")).to_be_in_viewport(ratio=0.99)

        page.route("**/host/screen?*", lambda route: route.abort())
        asks(events.one_of([Event("permission", "Bash: make"), Event("permission", "Read: /a")]), 2)
        look_again(page)
        expect(page.locator(".asking")).to_contain_text("Read: /a")
        expect(page.get_by_role("button", name="Allow")).to_have_count(0)
        page.unroute("**/host/screen?*")
        page.clock.run_for(3000)  # to its next look at the screen
        expect(page.get_by_role("button", name="Allow")).to_be_enabled()
        expect(page.get_by_text("Fetch, 1 of 2")).to_be_in_viewport()
