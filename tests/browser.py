"""Opens a local page in headless Chromium, and asks it a question."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)
# The page forbids scripts of its own, so a second page frames it and looks in.
_FRAME = """<iframe src="{address}" width="{width}" height="800" style="border:0" onload="
  const document = this.contentDocument;
  this.nextSibling.textContent = JSON.stringify({question})"></iframe><output></output>"""


def ask(page, question, folder, width=1200):
    """The value of the JavaScript expression `question` about `document`."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    frame = folder / "frame.html"
    frame.write_text(
        _FRAME.format(address=page.as_uri(), width=width, question=html.escape(question))
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [chromium, *_FLAGS.split(), *as_root, f"--user-data-dir={folder / 'profile'}"]
    done = subprocess.run([*command, frame.as_uri()], capture_output=True, timeout=120, check=True)
    return json.loads(html.unescape(re.search("<output>(.*)</output>", done.stdout.decode())[1]))
