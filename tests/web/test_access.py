import hmac
import os
import re
import signal
import subprocess
import sys

import httpx2
import psutil
import pytest

from tests.support.fork_server import forked
from tests.support.project import source
from tests.support.terminal import WEFT
from tests.support.waits import until
from tests.web.manager import Manager


def test_it_listens_on_loopback_alone_and_prints_its_address(project):
    with Manager(project, program=WEFT) as ui:
        listening = [c.laddr.ip for c in psutil.Process(ui.process.pid).net_connections() if c.status == "LISTEN"]
        assert ui.html("/")
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{43}", ui.address)
    assert listening == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Host": "rebound.example"}, 403),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_another_origin_another_host_or_no_token_can_neither_read_nor_act(ui, headers, status):
    run = ui.record("await ctx.gate('Push')")
    for path in ("/", f"/runs/{run}", f"/views/{run}/2", "/api/pending", f"/api/runs/{run}/events", "/api/config"):
        response = ui.http.get(path, headers=headers)
        assert (response.status_code, "Push" in response.text) == (status, False)
        assert "access-control-allow-origin" not in response.headers
    ui.call(
        "POST", f"/api/runs/{run}/answer", {"request_id": "h1", "answer": {"approved": True}}, status, headers=headers
    )
    assert ui.answers(run) == []


def test_the_token_is_swapped_for_a_key_and_for_no_cookie_since_every_port_would_get_that(ui):
    run = ui.record("await ctx.gate('Push')")
    cancel = f"/api/runs/{run}/cancel"
    with httpx2.Client(base_url=ui.origin) as visitor:
        assert visitor.get("/?token=wrong").status_code == 401
        assert visitor.get(f"/api/meta?token={ui.token}").status_code == 401
        address, _, key = visitor.get(f"/runs?status=open&token={ui.token}").headers["location"].partition("#key=")
        assert (address, key == ui.token, dict(visitor.cookies)) == (f"{ui.origin}/runs?status=open", False, {})
        assert [visitor.post(cancel, headers=given).status_code for given in ({}, {"Weft-Key": "no"})] == [401, 401]
        assert visitor.put("/api/config", json={}).status_code == 401
        assert key not in visitor.get(f"/runs/{run}", headers={"Weft-Key": key}).text

        opening = {"Sec-Fetch-Dest": "document"}
        assert "Push" not in visitor.get(f"/runs/{run}", headers=opening).text
        for path in ("/api/pending", f"/views/{run}/2", f"/%76iews/{run}/2"):
            assert visitor.get(path, headers=opening).status_code == 401

        def signed(path):
            return {"signature": hmac.new(key.encode(), path.encode(), "sha256").hexdigest()}

        assert visitor.get("/api/meta", params=signed("/api/meta")).status_code == 200
        assert visitor.get("/api/pending", params=signed("/api/meta")).status_code == 401
        assert visitor.post(cancel, params=signed(cancel)).status_code == 401
        assert visitor.post(cancel, headers={"Weft-Key": key}).json()["status"] == "cancelled"


def test_dots_in_a_name_reach_nothing(ui):
    run = ui.record("return 1")
    ui.project.write({"outside.py": source("return 'LEAK'"), ".git/weft/LEAK": "LEAK"})
    up = "%2e%2e%2f"
    for path in (
        f"/api/runs/{up}runs%2f{run}",
        "/api/runs/%2e%2e/report",
        f"/api/blobs/{up}{up}{up}LEAK",
        "/api/blobs/%2e%2e",
        f"/api/runs/{run}/artifacts/%2e%2e",
        f"/runs/{run}/diffs/%2e%2e",
        f"/api/workflows/{up}{up}outside",
        "/api/workflows/%2e%2e/stats",
        re.search(r'"(/static/\w+/)', ui.html("/"))[1] + f"{up}guard.py",
        f"/views/{run}/%2e%2e",
    ):
        assert ui.http.get(path).status_code == 404, path
    ui.call("DELETE", "/api/schedules/%2e%2e", status=400)


def test_a_config_that_links_out_of_the_repository_is_neither_read_nor_written(ui, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (ui.project.root / ".weft").symlink_to(tmp_path)
    assert "leads outside" in ui.get("/api/config", 400)["error"]
    ui.call("PUT", "/api/config", {"limits": {"depth": 1}}, 400)
    assert (tmp_path / "config.json").read_text() == "{}"


def test_the_browser_gets_a_token_that_works_once_and_ctrl_c_ends_open_streams(project, tmp_path):
    opener = tmp_path / "browser"
    opener.write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/part && mv {tmp_path}/part {tmp_path}/opened\n')
    opener.chmod(0o755)
    with Manager(project, "--port", "0", env=os.environ | {"BROWSER": str(opener)}) as ui:
        until((tmp_path / "opened").exists)
        opened = (tmp_path / "opened").read_text().strip()
        assert [httpx2.get(opened).status_code for _ in range(2)] == [303, 401]
        port = ui.origin.rpartition(":")[2]
        second = subprocess.run(
            [forked("weft"), "ui", "--port", port], cwd=project.root, capture_output=True, text=True
        )
        assert (second.returncode, "--port 0" in second.stderr) == (2, True)
        with ui.http.stream("GET", "/api/changes") as stream:
            ui.process.send_signal(signal.SIGINT)
            stream.read()
        assert ui.process.wait(30) == 130


def test_the_other_hosts_start_without_the_web_libraries():
    program = "import sys\nfrom weft_mcp.__main__ import weft\nsys.argv = ['weft', '--help']\ntry: weft()\nfinally: print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "Serve the browser manager" in printed
    assert not {"starlette", "jinja2", "uvicorn"} & set(printed.split())
