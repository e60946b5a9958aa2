"""The manual's links, its length, and the pages that the code names."""

import json
import re
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
INDEX = DOCS / "README.md"
PAGES = sorted(DOCS.rglob("*.md"))
SOURCES = (".ci", "cmake", "configs", "ctest", "examples", "kernels", "reference", "scripts", "src")
MOST_WORDS = 30_000


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each relative link."""
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file if file else page).resolve(), anchor) for file, anchor in found]


def broken_links(page: Path) -> list[tuple[Path, str]]:
    return [
        (file, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


class Manual(unittest.TestCase):
    def test_every_relative_link_leads_to_a_file_and_a_heading(self) -> None:
        for page in [*ROOT.glob("*.md"), *PAGES]:
            with self.subTest(str(page.relative_to(ROOT))):
                self.assertEqual(broken_links(page), [])

    def test_a_missing_file_or_heading_counts_as_broken(self) -> None:
        with tempfile.TemporaryDirectory() as directory:
            page = Path(directory, "a.md").resolve()
            page.write_text(
                "## The `-x` flag\n[a](#the--x-flag) [b](a.md#code) [c](b.md) [d](https://e/f)\n"
                "```\n# code\n```\n"
            )
            self.assertEqual(broken_links(page), [(page, "code"), (page.with_name("b.md"), "")])

    def test_the_index_lists_every_page(self) -> None:
        self.assertEqual(set(PAGES) - {file for file, _ in links(INDEX)}, {INDEX})

    def test_every_page_that_the_code_names_exists(self) -> None:
        files = [*ROOT.glob("*"), *(file for part in SOURCES for file in (ROOT / part).rglob("*"))]
        pattern = rb"(?:\bdocs/|\b(?=(?:guide|reference|internals)/))([\w/-]+\.md)"
        named = {
            (name.decode(), str(file.relative_to(ROOT)))
            for file in files
            if file.is_file() and "__pycache__" not in file.parts
            for name in re.findall(pattern, file.read_bytes())
        }
        self.assertIn(("guide/python.md", "pyproject.toml"), named)
        self.assertEqual([pair for pair in named if not (DOCS / pair[0]).exists()], [])

    def test_the_first_page_explains_every_status(self) -> None:
        schema = json.loads((ROOT / "configs/result.schema.json").read_text())
        for status in schema["$defs"]["result"]["properties"]["status"]["enum"]:
            self.assertIn(f"\n| `{status}` |", prose(DOCS / "guide/first-run.md"))

    def test_it_stays_short(self) -> None:
        texts = [page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *PAGES]]
        self.assertLess(sum(len(text.split()) for text in texts), MOST_WORDS)


if __name__ == "__main__":
    unittest.main()
