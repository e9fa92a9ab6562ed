"""The deny rules of the user's clients, as a workflow meets them."""

import json

import pytest

from tests.support.project import source
from weft_engine import MockProvider
from weft_engine.config import clients
from weft_engine.config.deny_rules import DenyRules


def deny(*rules):
    return json.dumps({"permissions": {"deny": rules}})


@pytest.mark.parametrize(
    ("rules", "denied", "allowed"),
    [
        (["./.env"], [".env", "a/.env", "A/.ENV", "a/../.env"], [".env.example", "../.env"]),
        (["secrets/**"], ["secrets/a/b", "a/secrets/b"], ["secrets.md"]),
        (["./config/*.json"], ["config/a.json"], ["a/config/a.json", "config/a/b.json"]),
        (["/top", "build/"], ["top", "a/build/b"], ["a/top"]),
        (["//**/*.key", "~/.ssh/**"], ["a/b.key", "/etc/a.key", "{home}/.ssh/id"], [".ssh/id"]),
        ([".env*", "!.env.example"], [".env.local"], [".env.example"]),
        (["vault/**", "!vault/open", "/top", "!top"], ["vault/open", "top"], []),
        ([r"app/\[id\]/\(x\)", "a/**/b/*.[ch]"], ["app/[id]/(x)", "a/b/x.c", "a/x/y/b/x.h"], ["app/i/(x)", "b/x.c"]),
    ],
)
def test_patterns_mean_what_they_do_in_claude_code(tmp_path, home, rules, denied, allowed):
    root, copy = tmp_path / "[a] project", tmp_path / "elsewhere" / "worktree"
    (root / ".claude").mkdir(parents=True)
    (root / ".claude" / "settings.json").write_text("\ufeff" + deny(*(f"Read({rule})" for rule in rules), "Bash(ls)"))
    for found in (DenyRules(root), DenyRules(root, copy)):
        assert [path for path in denied + allowed if found.against("Read", path.format(home=home))] == denied


def test_every_source_counts_and_none_undoes_another(project, home, tmp_path, monkeypatch):
    monkeypatch.setattr(clients, "CLAUDE_MANAGED", tmp_path / "claude")
    monkeypatch.setattr(clients, "CODEX_MANAGED", tmp_path / "codex")
    profile = 'default_permissions = "mine"\n[permissions.mine.filesystem.":workspace_roots"]\n"**/profile" = "deny"'
    project.write(
        {
            f"{home}/.claude/settings.json": json.dumps(
                {"permissions": {"deny": ["Read(user)"], "ask": ["Read(asks)"]}}
            ),
            ".claude/settings.json": deny("Read(shared)", "Read(!user)", "Read(!managed)", "Edit(README.md)"),
            ".claude/settings.local.json": deny("Read(local)"),
            f"{tmp_path}/claude/managed-settings.json": deny("Read(managed)"),
            f"{tmp_path}/claude/managed-settings.d/1.json": deny("Read(drop-in)"),
            f"{home}/.codex/config.toml": profile,
            f"{tmp_path}/codex/requirements.toml": '[permissions.filesystem]\ndeny_read = ["/**/required"]',
        }
    )
    names = sorted(["user", "asks", "shared", "local", "managed", "drop-in", "profile", "required"])
    project.write({f"deep/{name}": "" for name in names})
    assert DenyRules(project.root).existing("Read") == [project.root / "deep" / name for name in names]
    project.git("worktree", "add", "-q", "../linked")
    assert DenyRules(tmp_path / "linked").against("Read", "local")


async def test_no_read_or_review_puts_a_denied_file_in_a_prompt_or_the_journal(project, engine):
    project.commit({".claude/settings.json": deny("Read(./.env*)"), "a.py": "old"})
    project.commit({".env": "sesame-1"}, "Add the key")
    project.write({".env": "sesame-2", ".env.new": "sesame-3", "a.py": "new"})
    code = """
        refused = []
        for read in (ctx.fs.read(".env"), ctx.git.file_at("HEAD", ".env"), ctx.git.blame(".env"), ctx.git.show("HEAD:.env")):
            try:
                await read
            except StepError as error:
                refused.append(error.code)
        diff = await ctx.git.diff("HEAD~")
        return refused, diff.denied, "+new" in diff.patch, (await ctx.git.show("HEAD")).content.splitlines()[-2:]
    """
    result = await engine.run(source=source(code))
    assert list(result.output) == [
        ["denied"] * 4,
        [".env"],
        True,
        ["    Add the key", "[.env is left out by a deny rule.]"],
    ]

    engine = project.engine(providers={"mock": MockProvider().on("review:*", [])})
    review = (await engine.run("review")).output
    assert review.reviewed == ["a.py"]
    assert [("Read(./.env*)" in each.reason, each.file) for each in review.not_reviewed] == [
        (True, ".env"),
        (True, ".env.new"),
    ]
    stored = [path.read_bytes() for path in (project.root / ".git/weft/runs").rglob("*") if path.is_file()]
    assert (bool(stored), [content for content in stored if b"sesame" in content]) == (True, [])


async def test_a_patch_that_breaks_a_rule_never_lands(project):
    project.commit({".claude/settings.json": deny("Edit(/ci/**)", "Read(*.log)", "Read(.env)"), ".env": "old"})
    code = """
        made = [await edit(ctx, name, {name: "new"}) for name in ("ci/new.yml", ".env", "new.log")]
        return (await ctx.integrate(made)).files
    """
    assert (await project.engine().run(source=source(code))).output == ["new.log"]


async def test_the_calling_assistant_is_told_the_rules(project, chat):
    project.write({".claude/settings.json": deny("Read(.env)")})
    assert "Read(.env)" in str(chat.run(source("return await ask(ctx, 'Go.', provider='host')")))


async def test_rules_that_cannot_be_parsed_stop_the_run(project, engine):
    project.write({".claude/settings.json": '{"permissions": {"deny": ["Read(.env)",]}}', ".env": "sesame"})
    result = await engine.run(source=source("return (await ctx.fs.read('.env')).content"))
    assert (result.output, "settings.json cannot be parsed" in result.error.message) == (None, True)
