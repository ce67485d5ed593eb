import pytest


@pytest.fixture
def open_page(browser):
    """Return a function that opens a file. The test fails if that logs or asks for anything."""
    context, problems = browser.new_context(), []

    def note_outside_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            problems.append(request)

    def opened(file):
        page = context.new_page()
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", note_outside_request)
        page.goto(file.as_uri())
        return page

    yield opened
    context.close()
    assert not problems
