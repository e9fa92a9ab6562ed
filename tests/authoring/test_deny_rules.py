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
    project.write({"deep/.codex/config.toml": profile.replace("**/profile", "own")})
    assert [bool(DenyRules(project.root, folder=at).against("Read", "deep/own")) for at in ("", "deep")] == [
        False,
        True,
    ]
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


async def test_credentials_in_denied_files_are_masked_in_what_commands_and_checks_print(project):
    settings = ["export API_KEY='sesame one'", "DB=pg://me:sesame-2@db/x", "STRIPE_SECRET=sesame3 # live"]
    settings += ["MODE=development", "DB_PASSWORD=postgres", "TOKEN_TTL=86400000", "KEY_FILE=./config/local/app.pem"]
    project.commit({".claude/settings.json": deny("Read(.env)", "Read(vault/**)"), ".gitignore": ".env\nvault\n"})
    project.write(
        {
            ".env": "\ufeff" + "\r\n".join(settings),
            "vault/a.json": '{"user": "someone", "client_secret": "sesame-4"}',
            "vault/deep/id": "-----BEGIN KEY-----\nsesame5AAAAAAAAAAAAAAAAAAAAAAA\n-----END KEY-----\n",
        }
    )
    code = """
        made = await edit(ctx, "show", {"show.sh": "cat .env vault/a.json vault/deep/id; echo sesame-2 >&2; exit 1"})
        checked = await ctx.check("tests", exec=["sh", "show.sh"], on=made)
        await ctx.discard(made)
        return checked.evidence, (await ctx.bash("cat .env")).stdout
    """
    result = await project.engine().run(source=source(code.replace("sesame-2", "sesame''-2")))
    assert [text.count("<redacted>") for text in result.output] == [6, 3]
    assert all("sesame" not in text and line in text for text in result.output for line in settings[3:])


async def test_a_patch_that_breaks_a_rule_never_lands(project):
    project.commit({".claude/settings.json": deny("Edit(/ci/**)", "Read(*.log)", "Read(.env)"), ".env": "old"})
    code = """
        made = [await edit(ctx, name, {name: "new"}) for name in ("ci/new.yml", ".env", "new.log")]
        return (await ctx.integrate(made)).files
    """
    assert (await project.engine().run(source=source(code))).output == ["new.log"]


def test_the_calling_assistant_is_told_the_rules_and_a_run_keeps_those_of_its_folder(project):
    project.write({".claude/settings.json": deny("Read(.env)"), "app/key": "sesame"})
    project.write({"app/.claude/settings.local.json": deny("Read(./key)")})
    chat = project.connect(project.root / "app")
    asked = chat.run(source("await ask(ctx, 'Go.', provider='host')\nreturn (await ctx.fs.read('app/key')).content"))
    assert "Read(.env), Read(./key) in app" in str(asked)
    assert "denied by Read(./key)" in str(chat.answer(asked, {"value": "done"}))


async def test_rules_that_cannot_be_parsed_stop_the_run(project, engine):
    project.write({".claude/settings.json": '{"permissions": {"deny": ["Read(.env)",]}}', ".env": "sesame"})
    result = await engine.run(source=source("return (await ctx.fs.read('.env')).content"))
    assert (result.output, "settings.json cannot be parsed" in result.error.message) == (None, True)
