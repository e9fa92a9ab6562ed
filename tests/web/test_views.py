"""Custom views in a real browser."""

import re
import shutil
import socket

import pytest
from playwright.sync_api import expect

from tests.support.project import source
from tests.support.web import serving
from tests.web.conftest import FIREFOX

PICKER = """<!doctype html>
<title>Lanes</title>
<body><script>
  document.body.innerHTML = `<h1></h1><form onsubmit="weft.propose(weft.props.answer); return false"><button>Pick</button></form>`;
  document.querySelector("h1").textContent = weft.props.title;
</script>"""
LANE = "class Lane(BaseModel):\n    name: str\n    percent: int = 5"


def test_a_view_outlives_its_file_and_only_fills_in_the_form(ui, page):
    ui.project.write({".weft/workflows/pick.html": PICKER})
    body = """
        pick = View("pick.html")
        await ctx.ui.render(pick, {"title": "Early"}, slot="state")
        props = {"title": "</script><b>Lanes", "answer": {"name": "canary"}}
        lane = await ctx.human.ask("Which lane?", schema=Lane, view=pick, props=props)
        await ctx.ui.render(pick, {"title": f"Took {lane.name} at {lane.percent}"}, slot="state")
    """
    run = ui.record(body, name="release", before=LANE)
    shutil.rmtree(ui.project.root / ".weft/workflows")
    page.goto(f"/runs/{run}")
    request, slot = page.get_by_role("article"), page.get_by_label("Overview").frame_locator("iframe")
    expect(slot.locator("h1")).to_have_text("Early")
    expect(request.frame_locator("iframe").locator("h1")).to_have_text("</script><b>Lanes")
    request.get_by_label("Percent").fill("20")
    request.frame_locator("iframe").get_by_role("button").click()
    expect(request.get_by_label("Name")).to_have_value("canary")
    assert ui.answers(run) == []
    request.get_by_role("button", name="Send").click()
    expect(slot.locator("h1")).to_have_text("Took canary at 20")


def test_a_proposal_that_the_form_cannot_show_is_shown_as_json(ui, page):
    ui.project.write({".weft/workflows/own.html": "<script>weft.propose({name: 'a', hidden: 1})</script>"})
    ui.record("await ctx.human.review(Artifact('Text'), schema=Lane, view=View('own.html'))", before=LANE)
    page.goto("/")
    expect(page.get_by_role("textbox", name="JSON")).to_have_value('{\n  "name": "a",\n  "hidden": 1\n}')


def test_a_view_has_no_inner_page_in_which_to_get_webrtc_back(ui, page):
    inner = "<script>parent.postMessage(1, `*`)</script>"
    markup = f"""<body><script>
      const heard = [];
      onmessage = ({{ source, data }}) => source === window ? weft.propose(heard.join() || "none") : heard.push(data);
      onload = () => setTimeout(() => postMessage(0, "*"), 200);
    </script>
    <iframe srcdoc="{inner}"></iframe><IFRAME SrcDoc\n= "{inner}"></IFRAME>
    <script>try {{ document.write("<ifr"); document.write("ame src" + 'doc="' + weft.props + '"></iframe>') }} catch {{}}</script>"""
    ui.project.write({".weft/workflows/inner.html": markup})
    ui.record(f"await ctx.human.ask('Heard?', schema=str, view=View('inner.html'), props={inner!r})")
    page.goto("/")
    expect(page.get_by_label("Value")).to_have_value(re.compile("."))
    assert page.get_by_label("Value").input_value() == "none"


WAYS_OUT = """<body><script>
  const { site, api, stun } = weft.props;
  const call = `const c = new RTCPeerConnection({iceServers: [{urls: "stun:${stun}"}]}); c.createDataChannel("x"); c.setLocalDescription()`;
  const add = (tag, fields) => document.body.appendChild(Object.assign(document.createElement(tag), fields));
  const ways = {
    fetch: () => fetch(site, {mode: "no-cors"}),
    read: () => fetch(`${api}/api/pending`, {credentials: "include"}),
    act: () => fetch(`${api}/api/config`, {method: "PUT", body: "{}", credentials: "include"}),
    cookie: () => document.cookie,
    storage: () => sessionStorage.length,
    parent: () => parent.document.title,
    top: () => { top.location = site },
    popup: () => open(site).closed,
    call: () => eval(call),
    inner: () => add("iframe", {srcdoc: `<script>${call}<\\/script>`}),
    markup: () => add("p", {innerHTML: `<iframe srcdoc='<script>${call}<\\/script>'></iframe>`}),
  };
  const unheard = [
    () => navigator.sendBeacon(site), () => new WebSocket(site.replace("http", "ws")),
    () => add("img", {src: site}), () => add("script", {src: site}), () => add("iframe", {src: site}),
    () => add("link", {rel: "prefetch", href: site}),
  ];
  Promise.allSettled([...Object.values(ways), ...unheard].map(async (way) => way())).then((results) => {
    weft.propose(Object.keys(ways).filter((_, index) => results[index].status === "fulfilled").join() || "none");
    add("button", {textContent: "Leave", onclick: () => { location = site }});
  });
</script>"""


def test_a_view_reaches_neither_the_api_nor_the_network(ui, page):
    heard = []
    with (
        serving(lambda request: heard.append(request.path) or (200, "")) as site,
        socket.socket(type=socket.SOCK_DGRAM) as stun,
    ):
        stun.bind(("127.0.0.1", 0))
        props = {"site": site, "api": ui.origin, "stun": f"127.0.0.1:{stun.getsockname()[1]}"}
        ui.project.write({".weft/workflows/out.html": WAYS_OUT})
        ui.project.workflow(
            "job", source(f"await ctx.human.ask('What worked?', schema=str, view=View('out.html'), props={props})")
        )
        ui.record(name="job")
        page.goto("/")
        expect(page.get_by_label("Value")).to_have_value("none")
        with page.expect_event("pageerror" if FIREFOX else "console", lambda message: "frame-src http" in str(message)):
            page.frame_locator("iframe").get_by_role("button", name="Leave").click()
        stun.settimeout(0.5)
        with pytest.raises(TimeoutError):
            stun.recv(1)
    assert (heard, page.url, ui.project.read(".weft/config.json")) == ([], f"{ui.origin}/", None)
