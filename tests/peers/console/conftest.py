"""A server, its console and a browser. FOURFOLD names the binary."""

import json
import os
import re
import shutil
import subprocess

import pytest
import redis
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


class Server:
    def __init__(self, directory, *flags):
        listeners = ["--listen", "127.0.0.1:0", "--resp-listen", "127.0.0.1:0"]
        command = [os.environ["FOURFOLD"], "serve", "--data-dir", directory, *listeners, *flags]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        ready = next(line for line in self.process.stderr if " ready " in line)
        self.address = re.search(r"grpc=(\S+)", ready)[1]
        self.redis = redis.Redis("127.0.0.1", int(re.search(r"resp=\S+:(\d+)", ready)[1]))

    def grpcurl(self, rpc):
        return ["grpcurl", "-plaintext", "-d", "@", self.address, f"fourfold.v1.{rpc}"]

    def call(self, rpc, **request):
        reply = subprocess.check_output(self.grpcurl(rpc), input=json.dumps(request), text=True)
        return json.loads(reply)


@pytest.fixture
def processes():
    started = []
    yield started
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def server(tmp_path, processes):
    server = Server(tmp_path / "data")
    processes.append(server.process)
    return server


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def console(server, browser, processes):
    """Starts a console, and gives a browser's tab at one of its pages."""
    faults = []
    contexts = []

    def note_refusal(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def start(page, *flags):
        command = [os.environ["FOURFOLD"], "console", "--addr", server.address]
        command += ["--listen", "127.0.0.1:0", *flags]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        link = processes[-1].stdout.readline().strip()
        contexts.append(browser.new_context(base_url=link, color_scheme="light"))
        tab = contexts[-1].new_page()
        tab.on("pageerror", faults.append)
        tab.on("dialog", faults.append)
        tab.on("console", note_refusal)
        tab.goto(f"./{page}")
        return tab

    yield start
    for context in contexts:
        context.close()
    assert faults == []
