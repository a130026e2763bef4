import os
import shutil

from playwright.sync_api import sync_playwright


def first_screen(path):
    """Open a report at laptop and phone width and in print, and give its text above the fold."""
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
        page.goto(path.resolve().as_uri())
        assert page.evaluate(
            "document.images.length && [...document.images].every(i => i.naturalWidth)"
        )
        for width, media in ((375, "screen"), (720, "print"), (1280, "screen")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(media=media)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        text = page.evaluate(
            """[...document.body.children].filter(e => e.getBoundingClientRect().bottom < 800)
                .map(e => e.innerText).join(' ')"""
        )
        browser.close()
    assert problems == []
    return text
