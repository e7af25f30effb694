import json
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_python_example_runs():
    [code] = blocks("methods.md", "python")
    assert "assert" in code
    exec(code, {})


def test_the_requests_in_the_api_page_work(api):
    paths = ["/calibrators", "/calibrators/tickets/refit", "/predict"]
    responses = [
        api.post(path, json=json.loads(body))
        for path, body in zip(paths, blocks("api.md", "json"), strict=True)
    ]
    assert [response.status_code for response in responses] == [201, 201, 200]


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
