"""The real OpenCode and Gemini CLI, each set up in a scratch home to use a stand-in for its model's API."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support import openai_api
from tests.support.gemini_api import GeminiStandIn
from tests.support.isolation import NOWHERE, REAL_AGENTS
from weft_engine import sandbox


def _save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"// My settings\n{json.dumps(value, indent=2)}\n")


class RealAgent:
    def __init__(self, home):
        if not (found := REAL_AGENTS.get(self.name)):
            pytest.skip(f"{self.name} is not installed: `npm install --global {self.package}`")
        if sandbox.obstacle() or not sandbox.can_nest():
            pytest.skip("Weft's sandbox cannot run here")
        self.home = Path(home)
        (folder := self.home / "bin").mkdir(exist_ok=True)
        (folder / self.name).symlink_to(os.path.realpath(found))
        # Whatever it would fetch besides the model's replies is refused.
        self.variables = {"HTTPS_PROXY": NOWHERE, "NO_PROXY": "127.0.0.1", "npm_config_registry": NOWHERE}
        self.variables["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"

    def __enter__(self):
        self.model.__enter__()
        self.configure()
        os.environ.update(self.variables)
        return self

    def __exit__(self, *_):
        self.model.__exit__()


class OpenCode(RealAgent):
    name, package = "opencode", "opencode-ai"

    def __init__(self, home):
        super().__init__(home)
        self.model = openai_api.OpenAIStandIn()
        self.config = self.home / ".config" / "opencode" / "opencode.jsonc"
        self.login = self.home / ".local" / "share" / "opencode" / "auth.json"
        self.variables |= {
            f"OPENCODE_DISABLE_{what}": "1" for what in ("MODELS_FETCH", "DEFAULT_PLUGINS", "AUTOUPDATE")
        }
        self.variables["STANDIN_KEY"] = "dummy-key"
        self.variables["BUN_JSC_useDFGJIT"] = "0"  # optimizing costs more than it saves in a few seconds

    def configure(self, **more):
        options = {"baseURL": f"{self.model.url}/v1", "apiKey": "{env:STANDIN_KEY}"}
        scripted = {"limit": {"context": 200_000, "output": 8000}, "cost": {"input": 1, "output": 10, "cache_read": 1}}
        scripted["modalities"] = {"input": ["text", "image"], "output": ["text"]}
        own = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"scripted": scripted}}
        settings = {"provider": {"standin": own}, "model": "standin/scripted", "enabled_providers": ["standin"]}
        _save(self.config, {"$schema": "https://opencode.ai/config.json", **settings, **more})
        # As after its first start, so that it installs nothing.
        self.config.with_name("node_modules").mkdir(exist_ok=True)
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        self.config.with_name("package-lock.json").write_text(json.dumps(lock))
        self.login.parent.mkdir(parents=True, exist_ok=True)
        self.login.write_text(json.dumps({"unused": {"type": "api", "key": "dummy-login"}}))

    def read(self, path):
        return openai_api.tool("read", filePath=str(path))

    def write(self, path, text):
        return openai_api.tool("write", filePath=str(path), content=text)

    def shell(self, command):
        return openai_api.tool("bash", command=command, description="Scripted")

    def served(self, server, tool, **arguments):
        return openai_api.tool(f"{server}_{tool}".replace(".", "_"), **arguments)

    def chat(self, prompt):
        return ["opencode", "run", "--title", "Scripted", prompt]


class Gemini(RealAgent):
    name, package = "gemini", "@google/gemini-cli"

    def __init__(self, home):
        super().__init__(home)
        if not shutil.which("node"):
            pytest.skip("Gemini CLI needs Node")
        self.model = GeminiStandIn()
        self.config = self.home / ".gemini" / "settings.json"
        self.login = self.home / ".gemini" / "oauth_creds.json"
        self.variables |= {"GOOGLE_GEMINI_BASE_URL": self.model.url, "GEMINI_API_KEY": "dummy-key"}

    def configure(self, **more):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 1},
            "model": {"name": "gemini-2.5-pro"},
            "tools": {"useRipgrep": False},
        }
        _save(self.config, settings | more)
        self.login.write_text(json.dumps({"refresh_token": "dummy-login"}))

    def read(self, path):
        return openai_api.tool("read_file", file_path=str(path))

    def write(self, path, text):
        return openai_api.tool("write_file", file_path=str(path), content=text)

    def shell(self, command):
        return openai_api.tool("run_shell_command", command=command)

    def served(self, server, tool, **arguments):
        return openai_api.tool(f"mcp_{server}_{tool}", **arguments)

    def chat(self, prompt):
        return ["env", "GEMINI_CLI_NO_RELAUNCH=1", "gemini", "--prompt", prompt]
