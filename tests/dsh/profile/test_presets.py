"""Presets, patches and skills, on the real DSH."""

import pytest

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.dsh import listing
from tests.dsh.support import alive, completed, needs_jail, request_for, running, runtimes, shell, tool, word, workspace
from tests.support.model import CACHE, bash, hold, say, script
from tests.support.server import PerPeerServer, Refused, answer, eventually, state

pytestmark = needs_jail

SAVED = """\
# Saved by DSH's web app.
- {id: llm-deepseek, disabled: true}
- insert:
    - id: preset-poet
      name: '@deepseek-ai/dsh-agent-preset'
      config:
        id: poet
        description: Writes verse.
        plugins:
          - {id: persona, name: '@deepseek-ai/dsh-persona', config: {prefix: !!js "'你是' + '诗人。'"}}
"""
PATCH = """\
- {id: session-log-deepseek, disabled: false}
- insert:
    - id: preset-reviewer
      name: '@deepseek-ai/dsh-agent-preset'
      config:
        id: reviewer
        plugins:
          - {id: persona, name: '@deepseek-ai/dsh-persona', config: {prefix: You review code.}}
          - {id: skills, name: '@deepseek-ai/dsh-skill-filesystem', config: {customSkillDirs: [./own-skills]}}
          - {id: tool-skill, name: '@deepseek-ai/dsh-tool-skill'}
          - {id: motto, name: ./motto.mjs}
"""
PLUGIN = """\
export const inject = ['systemPrompt']
export function apply(ctx) { ctx.systemPrompt.section({ name: 'motto', order: 5, text: 'Motto: be brief.' }) }
"""


def write_skill(folder, name, extra=""):
    (folder / name).mkdir(parents=True)
    text = f"---\nname: {name}\ndescription: About {name}.\n{extra}---\nBody of {name}.\n"
    (folder / name / "SKILL.md").write_text(text)


@pytest.fixture(scope="module")
async def server(folder, model):
    (folder / "user-dsh/profiles/web").mkdir(parents=True)
    (folder / "user-dsh/profiles/web/cordis.patch.yml").write_text(SAVED)
    write_skill(folder / "user-dsh/skills", "personal")
    # As an editor on Windows saves it.
    (folder / "patch.yml").write_bytes(PATCH.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "motto.mjs").write_text(PLUGIN)
    write_skill(folder / "own-skills", "review")
    write_skill(folder / "skills", "lint")
    write_skill(folder / "skills", "hidden", "disable-model-invocation: true\n")
    skills = {"skillDirs": ["../skills"]}
    declared = {"skills": [{"id": "talk"}], "extendedSkills": [{"id": "hidden"}]}
    agents = {
        "default": skills,
        "poet": {"preset": "poet"},
        "reviewer": {"preset": "reviewer", "patches": ["../patch.yml"]},
        "declared": skills | {"card": declared},
        "unknown": {"preset": "nonesuch"},
        **{name: {"preset": name} for name in ("minimal", "ptc", "cordis")},
    }
    async with PerPeerServer(folder, {"agents": agents}, env=model.env) as server:
        yield server


async def card_skills(server, agent):
    async with server.http.get(f"{server.url}/a2a/{agent}/agent-card.json") as response:
        return {skill["id"]: skill["description"] for skill in (await response.json())["skills"]}


@pytest.mark.thorough
async def test_each_shipped_preset_has_its_own_tools(server, model):
    assert "/workspace" in await shell(server.peer("alice", "minimal"), "pwd")
    assert set(model.requests[-1].tools) == {"bash", "read_image", "working_directory"}
    code = "return (await tools.bash({command: 'echo $((6*7))', description: 'test'}))"
    assert "42" in await tool(server.peer("alice", "ptc"), "run_code", code=code, description="test")
    assert "cordis_inspect_list" in (await request_for(model, server.peer("alice", "cordis"), "hello")).tools


@pytest.mark.thorough
async def test_a_lasting_shell_works_again_after_a_cancel(server, model):
    alice, context, gate = server.peer("alice", "minimal"), word(), word()
    keeps_the_runtime = await alice.start(script(say(hold(gate), "done")))
    task = await alice.start(script(bash("sleep 611")), contextId=context)
    sleepers = await eventually(lambda: running(server, "611"))
    assert state(await alice.cancel(task)) == "CANCELED"
    await eventually(lambda: not alive(sleepers))
    assert "42" in await shell(alice, "echo $((6*7))", contextId=context)
    model.release(gate)
    await alice.wait(keeps_the_runtime)


async def test_a_preset_saved_in_the_operators_dsh_is_taken_and_nothing_else_of_it(server, model):
    assert "你是诗人。" in (await request_for(model, server.peer("alice", "poet"), "hello")).text
    assert list(await card_skills(server, "poet")) == ["chat"]


async def test_a_patch_brings_a_preset_with_its_plugin_and_skills_but_no_upload(server, model):
    request = await request_for(model, server.peer("alice", "reviewer"), "hello")
    assert "You review code." in request.text and "Motto: be brief." in request.text
    assert "dsh_session_log" not in request.body
    assert await card_skills(server, "reviewer") == {"review": "About review."}


@pytest.mark.thorough
async def test_an_edited_patch_replaces_the_runtime_and_keeps_the_conversation(server, model, folder):
    reviewer, context = server.peer("bob", "reviewer"), word()
    before = runtimes(server)
    held = await reviewer.start(script(say(hold(gate := word()), "finished")))
    await completed(reviewer, f"remember {context}", contextId=context)
    await model.reached(gate)
    old = runtimes(server) - before
    (folder / "patch.yml").write_text(PATCH.replace("review code", "review prose"))
    request = await request_for(model, reviewer, "again", contextId=context)
    assert "You review prose." in request.text and f"remember {context}" in request.text
    assert alive(old)
    model.release(gate)
    assert answer(await reviewer.wait(held)) == "finished"
    await eventually(lambda: not alive(old))


async def test_the_card_has_the_operators_model_invocable_skills_and_follows_them(server, model, folder):
    alice = server.peer("alice")
    assert "Read-only" in await shell(alice, "echo >> /opt/a2a/*/skills/lint/SKILL.md")
    write_skill(workspace(server) / ".dsh/skills", "planted")
    assert await card_skills(server, "default") == {"lint": "About lint."}
    assert "planted" not in (await request_for(model, alice, "hello")).text
    write_skill(folder / "skills", "added")

    async def has_added():
        return "added" in await card_skills(server, "default")

    await eventually(has_added)


async def test_only_a_skill_on_the_card_can_be_loaded(server, model):
    alice, declared = server.peer("alice"), server.peer("alice", "declared")
    assert "Body of lint." in (await request_for(model, alice, "go", metadata={"skill": "lint"})).text
    assert "Body of lint." in (await request_for(model, alice, "/lint this")).text
    request = await request_for(model, alice, "/hidden and then /hidden")
    assert "Body of hidden." not in request.text and "/hidden and then /hidden" in request.text
    assert "Body of lint." not in (await request_for(model, declared, "/lint this")).text
    assert "Body of hidden." in (await request_for(model, declared, "go", metadata={"skill": "hidden"})).text
    with pytest.raises(Refused):
        await alice.send("go", metadata={"skill": "hidden"})


async def test_an_unknown_preset_refuses_messages_and_the_log_lists_the_known(server):
    with pytest.raises(Refused, match="its preset"):
        await server.peer("alice", "unknown").send("hello")
    assert "Choose one of: standard, ptc, minimal, cordis, poet" in server.log


@pytest.fixture
def config(server, monkeypatch):
    monkeypatch.setenv("DSH_HOME", server.env["DSH_HOME"])
    monkeypatch.setenv("DSH_A2A_CACHE", str(CACHE))
    return Config(Home.locate(server.home))


async def test_presets_and_skills_are_listed_with_no_server(config):
    reviewer = config.current().settings.agents["reviewer"]
    presets = {preset.id: preset.description for preset in await listing.list_presets(config, reviewer)}
    assert presets.keys() == {"standard", "ptc", "minimal", "cordis", "poet", "reviewer"}
    assert presets["poet"] == "Writes verse."
    assert [skill.id for skill in await listing.list_skills(config, reviewer)] == ["review"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"- a: [secret", "not valid YAML at line 1"),
        (b"id: x", "list of rows"),
        ("- id: 诗".encode("utf-16"), "not UTF-8"),
        (b"- insert: [{name: '@deepseek-ai/dsh-agent-preset', config: {id: x}}]", "needs an id and plugins"),
        (b"- {id: llm-depseek, config: {}}", "no row has the id 'llm-depseek'.*Did you mean llm-deepseek"),
        (b"- {id: tool-web, disabled: true}", "presets have their own"),
        (b"- {id: llm-deepseek, name: other}", "no other matches it"),
        (b"- {id: llm-deepseek, insert: [{id: x}]}", "not a group"),
        (b"- {config: {}}", "neither"),
        (b"- {id: preset-standard, disable: true}", r"'disable'. Did you mean disabled\?$"),
    ],
)
async def test_a_bad_patch_file_is_named_with_its_fault(config, tmp_path, content, message):
    (tmp_path / "bad.yml").write_bytes(content)
    with pytest.raises(ConfigError, match=f"bad.yml: .*{message}"):
        await listing.list_presets(config, AgentSettings(patches=[str(tmp_path / "bad.yml")]))


async def test_a_skill_folder_may_neither_hold_the_home_nor_lie_in_a_workspace(config, server, folder):
    workspace(server).mkdir(parents=True, exist_ok=True)
    (link := workspace(server) / "link").symlink_to(folder / "skills")
    for path, message in ((folder, "must not read"), (link, "a peer can change it")):
        with pytest.raises(ConfigError, match=message):
            await listing.list_skills(config, AgentSettings(skill_dirs=[str(path)]))
