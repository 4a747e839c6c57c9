"""Reading an agent's work: the page of a conversation, and the console that is the same page."""

import re
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.admin.panel.support import CONFIG, MARKUP, Panel
from tests.support.git_server import git
from tests.support.model import bash, call, calls, fail, hold, say, script
from tests.support.puppet import PUPPET, steps
from tests.support.receiver import Receiver
from tests.support.server import Server, eventually, reason

SKILLS = [{"id": name, "name": name, "description": name} for name in ("review", "deploy")]
ANSWER = f"""## Changed
- **one** file, `a_b_c.txt`
  1. see [the docs](https://example.com/a) and ![a chart](https://example.com/b.png)

| File | Lines |
|---|--:|
| ***a*** `b | c` | 2 |

```sh
echo **not bold**
```
{MARKUP}"""


@pytest.fixture(scope="module")
async def server(browser, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("conversation")
    (repository := folder / "app").mkdir()
    (repository / "a.txt").write_text("kept\n-- old\n")
    for words in ("init -b main", "add .", "-c user.name=t -c user.email=t@example.com commit -m first"):
        git(repository, *words.split())
    agents = {
        "coder": {"repositories": ["app"], "approvals": ["write"], "push": {"allowHosts": ["127.0.0.1"]}},
        "skilled": {"executor": PUPPET, "card": {"skills": SKILLS}},
    }
    config = {
        "agents": CONFIG["agents"] | agents,
        "repositories": {"app": {"url": str(repository)}},
        "prices": {"deepseek-flash": {"input": 1000, "output": 0}},
    }
    async with Server(folder, config, env=model.env) as server:
        yield server


def notes(panel):
    return panel.main.locator(".note")


async def downloaded(panel, name):
    async with panel.page.expect_download() as started:
        await panel.button(f"Download {name}").click()
    download = await started.value
    assert download.suggested_filename == name
    return Path(await download.path()).read_bytes()


async def test_a_dsh_agents_work_is_read_as_it_happens_and_only_the_operator_sees_its_output(panel, server, model):
    alice, log = server.peer("alice", "coder"), panel.main.get_by_role("log")
    long = f"echo $((6 * 7))-private; exit 3 # {'x' * 3000} TAIL"
    question = {"id": "q", "question": "Go on?", "options": [{"label": "Yes"}, {"label": "No"}]}
    story = script(
        bash(long, text=["I will ", hold("look"), "look."]),
        calls(("bash", {"command": "seq 9000", "description": "count"}), ("nonesuch", {"a": 1}), text=["Counting."]),
        call("write", {"file_path": "app/page.html", "content": MARKUP}),
        call("ask_user_question", {"questions": [question]}),
        bash("sed -i 's/-- old/new/' app/a.txt"),
        call("present", {"files": [{"path": "app/page.html"}]}),
        say(ANSWER),
    )
    async with Receiver() as receiver:
        hook = {"taskPushNotificationConfig": {"url": receiver.url("hook")}, "returnImmediately": True}
        task = await alice.send(story, hook)
        frames = await alice.subscribe(task)
        await panel.open(f"tasks/{task['id']}")
        await expect(log).to_contain_text(re.compile(r"I will\s*Working"))
        model.release("look")
        await panel.button("Approve").click()
        await expect(log.locator(".question")).to_have_text("coder asksGo on?YesNo")
        await alice.send("Yes", taskId=task["id"])
        await frames.rest()
        await eventually(lambda: "COMPLETED" in str(receiver.accepted("hook")))
    assert "42-private" not in str([frames.seen, await alice.get(task), await alice.list(), receiver.accepted("hook")])

    order = ["alice@@", "^I will look", "^bashecho.*Exit 3", "^Counting", "^bashseq 9000Exit 0", "^nonesuch.*Refused"]
    order += ["^write.*Approved", "^writeapp/page.htmlDone", "Go on", "^aliceYes", "^bashsed", "^present", "Changed"]
    order += ["page.html", "app.patch"]
    entries = log.locator(".turn > :is(.said, .note)")
    await expect(entries).to_have_count(len(order))
    texts = await entries.all_text_contents()
    texts[4:6] = sorted(texts[4:6])  # the calls of one step run together
    assert [text for pattern, text in zip(order, texts, strict=True) if not re.search(pattern, text)] == []
    await expect(log.locator("footer")).to_contain_text(re.compile(r"Completed.* \d+ tokens · cost 0\.077"))

    await panel.button("Unfold all").click()
    await expect(notes(panel).first.locator("pre")).to_have_text([long, "test", "42-private\n[exit code: 3]"])
    counted = notes(panel).filter(has_text="seq 9000")
    await expect(counted).to_contain_text(
        re.compile(r"Output1\n2\n.*\d characters here were not kept\..*9000\n$", re.S)
    )

    await expect(log.get_by_role("heading")).to_have_text("Changed")
    await expect(log.locator(".markdown ul > li > p > *")).to_have_text(["one", "a_b_c.txt"])
    await expect(log.locator(".markdown ol")).to_have_text(
        "see the docs (https://example.com/a) and Image: a chart (https://example.com/b.png)"
    )
    await expect(log.get_by_role("cell")).to_have_text(["a b | c", "2"])
    await expect(log.locator(".markdown pre")).to_have_text("echo **not bold**")
    await expect(log.locator(".markdown > p")).to_contain_text([MARKUP])
    assert await panel.main.locator("img, script, a:not([href^='#/'])").count() == 0

    await expect(log.locator(".diff del")).to_have_text(["--- old"])
    await expect(log.locator(".diff ins")).to_have_text(["+new", f"+{MARKUP}"])
    await expect(log.locator(".diff ins").first).to_have_css("color", "rgb(15, 117, 71)")
    assert b"\n--- old\n+new\n" in await downloaded(panel, "app.patch")
    assert await downloaded(panel, "page.html") == MARKUP.encode()
    assert len(panel.context.pages) == 1 and panel.page.url.endswith(task["id"])


async def test_a_cancel_during_an_approval_and_a_providers_refusal_are_told_as_they_were(panel, server):
    alice = server.peer("alice", "coder")
    waiting = await alice.send(script(call("write", {"file_path": "b.txt", "content": "b"})), contextId="told")
    await panel.open(f"tasks/{waiting['id']}")
    await panel.button("Cancel task").click()
    await panel.submit("Cancel task")
    await expect(notes(panel)).to_contain_text(["writeb.txtStopped before a decision"])

    failed = await alice.send("Try again. " + script(fail(401, message="The key has expired.")), contextId="told")
    assert "expired" not in reason(failed)
    await expect(panel.main.get_by_role("alert")).to_contain_text(re.compile(r"refused the agent's key.*has expired"))
    await panel.open("contexts")
    await panel.row("toldTry again.").get_by_role("link").click()
    await expect(panel.main.locator(".turn > footer .badge")).to_have_text(["Canceled", "Failed"])


async def test_what_each_subagent_said_and_why_one_failed_is_shown_only_to_the_operator(panel, server):
    def delegate(*story):
        return call("subagent", {"description": "look", "prompt": script(*story)})

    looks, fails = delegate(bash("echo inner", text=["I will look."]), say("**Seen**.")), delegate(fail(400))
    job = bash("sleep 600", run_in_background=True)
    task = await server.peer("alice", "coder").send(script(looks, fails, job, say("Done.")))
    assert "look." not in str([task["history"][1:], task["artifacts"]])
    await panel.open(f"tasks/{task['id']}")
    first, second = (notes(panel).filter(has_text=f"subagent {number}") for number in (1, 2))
    await expect(first).to_contain_text(["MessageI will look.", "bashecho inner", "Message**Seen**."])
    await expect(second).to_contain_text([re.compile("The subagent failed.*scripted failure")])
    await expect(notes(panel).filter(has_text="sleep 600")).to_contain_text("Left running in the background")
    await panel.button("Unfold all").click()
    await expect(first.last.locator("strong")).to_have_text("Seen")


async def test_a_refused_call_and_a_notice_are_told_in_chinese(panel, server):
    write = call("write", {"file_path": "b.txt", "content": "b"})
    task = await server.peer("alice", "coder").send(script(write, say("Half", stop="max_tokens")))
    await panel.open(f"tasks/{task['id']}")
    await panel.button("Deny").click()
    await panel.button("中文", panel.page).click()
    await expect(panel.main.locator(".turn")).to_contain_text("回答达到模型的 token 上限，已被截断。")
    await panel.button("全部展开").click()
    await expect(notes(panel).last).to_contain_text("管理员没有批准这次调用。")
    await panel.button("English", panel.page).click()


async def test_an_executors_exception_and_a_wait_are_explained_in_both_languages(panel, server):
    task = await server.peer().send(steps(["crash", "no such table: orders"]))
    assert "orders" not in reason(task)
    await panel.open(f"tasks/{task['id']}")
    alert = panel.main.get_by_role("alert")
    await expect(alert).to_contain_text("failed with RuntimeError.RuntimeError: no such table: orders")
    await expect(alert.locator("pre")).to_contain_text("puppet.py")
    await panel.button("中文", panel.page).click()
    await expect(alert).to_contain_text(
        "失败原因智能体的执行器因 RuntimeError 而失败。RuntimeError: no such table: orders"
    )
    held = [await server.peer().start(steps(["sleep", 600]), contextId=task["contextId"]) for _ in range(2)]
    await expect(panel.main.locator(".turn").last).to_contain_text("正在等待该上下文中更早的任务结束。")
    await panel.button("English", panel.page).click()
    for each in held:
        await server.peer().cancel(each)


async def test_the_console_outlasts_a_reload_and_a_removed_skill_and_sends_a_file(panel, api):
    async def send(text, shown):
        await panel.field("Message").fill(text)
        await panel.button("Send").click()
        await expect(log).to_contain_text(shown)

    log, picker = panel.main.get_by_role("log"), panel.main.locator("input[type=file]")
    await panel.open("agents/skilled/console")
    await panel.field("Skill").select_option("deploy")
    await send(steps(["tell", "skill"], ["end-step"], ["ask", "Which?"]), '"deploy"skilled asksWhich?Needs an answer')
    await panel.field("Message").fill("half-typed")
    await panel.page.reload()
    await expect(log).to_contain_text("Which?Needs an answer")
    await expect(panel.field("Message")).to_have_value("half-typed")
    await expect(panel.field("Skill")).to_have_value("deploy")

    await api.call("PATCH", "agents/skilled", settings={"card": {"skills": SKILLS[:1]}})
    await expect(panel.field("Skill")).to_have_count(0)
    await send(steps(["sleep", 600]), "Working")
    await panel.button("Stop").click()
    await expect(log).to_contain_text("Canceled")

    async with panel.page.expect_file_chooser() as chooser:
        await panel.button("Attach a file").click()
    await (await chooser.value).set_files({"name": "图.svg", "mimeType": "image/svg+xml", "buffer": b"\xff<svg/>"})
    await expect(panel.button("Remove 图.svg")).to_be_visible()
    await picker.evaluate(_PICK_LARGE)
    await expect(panel.main.get_by_role("alert")).to_contain_text("10 MiB together")
    await send(steps(["tell", "skill"]), re.compile('图.svg.*""Completed'))
    assert await downloaded(panel, "图.svg") == b"\xff<svg/>"
    tasks = (await api.get("tasks", agent="skilled"))["tasks"]
    assert len(tasks) == 2 and len({task["contextId"] for task in tasks}) == 1

    await panel.button("New conversation").click()
    await expect(log).to_contain_text("Try this agent")
    await panel.open(f"tasks/{tasks[0]['id']}")
    await panel.button("Continue in the console").click()
    await expect(panel.field("Message")).to_be_visible()
    await expect(log).to_contain_text("Canceled")
    await api.post("context/delete", id=tasks[0]["id"])
    await expect(log).to_contain_text("Try this agent")


_PICK_LARGE = """(input) => {
  const picked = new DataTransfer()
  picked.items.add(new File([new ArrayBuffer(10 << 20)], 'large'))
  input.files = picked.files
  input.dispatchEvent(new Event('change'))
}"""


async def test_after_a_crash_the_console_says_what_it_knows_and_then_what_happened(browser, model, tmp_path, kept_port):
    config = {"agents": {"default": {"preset": "minimal"}}, "adminListen": f"127.0.0.1:{kept_port}"}
    async with Server(tmp_path, config, env=model.env) as server, Panel(browser, server) as panel:
        await panel.sign_in()
        await panel.open("agents/default/console")
        commands = [call("bash", {"command": command}) for command in ("(exit 4)", "sleep 600")]
        await panel.field("Message").fill(script(*commands, say("Back.")))
        await panel.page.keyboard.press("Enter")
        badges = panel.main.get_by_role("log").locator(".badge")
        await expect(badges).to_have_text(["Exit 4", "Running", "Working"])
        await server.stop(kill=True)
        await expect(badges).to_have_text(["Exit 4", "No result", "Last seen: Working"])
        await server.start()
        await expect(badges).to_have_text(["Exit 4", "No result", "Completed"])
        await expect(panel.main.get_by_role("log")).to_contain_text(re.compile("The task was resumed.*Back"))
        panel.excuse("net::ERR_")
        assert panel.take_faults() == []


async def test_the_log_follows_new_text_unless_the_operator_has_scrolled_up(panel, server, tmp_path):
    def said(word):
        return [["say", f"{word}\n" * 80, f"End of {word}"], ["end-step"], ["hold", tmp_path / word]]

    task = await server.peer().start(steps(*said("one"), *said("two"), *said("three")))
    await panel.open(f"tasks/{task['id']}")
    log, status = panel.main.get_by_role("log"), panel.main.locator(".turn > footer")
    (tmp_path / "one").touch()
    await expect(log.locator(".markdown")).to_have_count(2)
    await expect(status).to_be_in_viewport()
    size = panel.page.viewport_size
    await panel.page.set_viewport_size(size | {"height": size["height"] - 150})
    await expect(status).to_be_in_viewport()
    await panel.page.set_viewport_size(size)
    await log.evaluate("(log) => log.scrollTo(0, 100)")
    (tmp_path / "two").touch()
    await expect(log.locator(".markdown")).to_have_count(3)
    assert await log.evaluate("(log) => log.scrollTop") == 100
    await server.peer().cancel(task)


# Each word is a letter and a number, so that one which is lost or shown twice is noticed.
_RENDER_RANDOM_MARKDOWN = r"""async () => {
  const { markdown } = await import('/ui/markdown.js')
  const walk = (node) => (Array.isArray(node) ? node.flatMap(walk) : [node, ...(node?.tag ? walk(node.children) : [])])
  const marks = ['\n', '\n\n', '\n  ', '\n- ', '\n1. ', '\n> ', '\n# ', '\n```\n', '\n~~~', '\n|-|\n']
  marks.push('\n---\n', '\r\n', ' ', ...'* ** _ ` `` ~~ | [ ]( ) ![ \\ <img> \u2028'.split(' '))
  let seed = 7
  const pick = (count) => (seed = (seed * 48271) % 2147483647) % count
  const [lost, tags, attributes] = [[], new Set(), new Set()]
  for (let round = 0; round < 1500; round++) {
    const text = Array.from({ length: 30 }, (_, at) => (pick(3) ? marks[pick(marks.length)] : `w${at}x`)).join('')
    const nodes = walk(markdown(text))
    const words = (all) => String(all.match(/w\d+x/g))
    if (words(nodes.filter((node) => typeof node === 'string').join('')) !== words(text)) lost.push(text)
    for (const { tag, props } of nodes.filter((node) => node?.tag)) {
      tags.add(tag)
      Object.keys(props).forEach((name) => attributes.add(name))
    }
  }
  for (const mark of [...marks, '- ', '> ', '**a', '[a](', ' _a']) markdown(mark.repeat(100_000 / mark.length))
  return [lost, [...tags], [...attributes].sort()]
}"""


async def test_markdown_loses_no_word_and_makes_nothing_that_loads_or_links(panel):
    lost, tags, attributes = await panel.page.evaluate(_RENDER_RANDOM_MARKDOWN)
    assert lost == [] and attributes == ["class", "tabindex", "value"]
    assert {"a", "img"}.isdisjoint(tags) and {"strong", "em", "code", "table", "ol", "blockquote", "pre"} < set(tags)
