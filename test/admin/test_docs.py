"""The manual's links resolve, and docs/troubleshooting.md is in step with the source."""

import re
import unittest
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
LITERALS = r'(?:"(?:[^"\\\n]|\\.)*"\s*)+'
# What raises or prints a message, up to the end of its statement.
RAISES = re.compile(
    r"\b(?:fail|give_up|refuse|NoAdapter|MPIDI_IB_RMA_(?:error_code|abort_with|print))\("
    r'(?:"(?:[^"\\\n]|\\.)*"|[^;{"])*;')


def without_comments(text):
    return re.sub(r'("(?:[^"\\\n]|\\.)*")|//.*|/\*(?s:.*?)\*/', lambda found: found[1] or "", text)


def strings_in(code):
    """With neighbouring literals joined, as the compiler does."""
    return ["".join(re.findall(r'"((?:[^"\\\n]|\\.)*)"', run)).replace('\\"', '"')
            for run in re.findall(LITERALS, code)]


def sources():
    return {path: without_comments(path.read_text()) for path in (PROJECT / "src").rglob("*")
            if path.suffix in (".c", ".h", ".cpp", ".hpp")}


def quoted_fragments():
    """The first column's code spans, cut at the parts that vary."""
    cells = re.findall(r"(?m)^\| (`.*?) \|", (PROJECT / "docs/troubleshooting.md").read_text())
    return [fragment.strip() for cell in cells for span in re.findall(r"`(.*?)`", cell)
            for fragment in span.split("...") if fragment.strip()]


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def relative_links(page):
    return re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page))


def anchors_of(page):
    """As GitHub makes them from headings."""
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            for title in re.findall(r"(?m)^#+ (.*)$", prose_of(page))}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


class DocsTest(unittest.TestCase):
    def test_each_patch_begins_with_its_purpose(self):
        patches = sorted((PROJECT / "maint/patches").glob("*.patch"))
        self.assertGreater(len(patches), 50)
        self.assertEqual([path.name for path in patches
                          if not re.match(r"(?!---|diff )\S+ .+\n\n", path.read_text())], [],
                         "docs/install.md promises a first line that says what each does")

    def test_each_relative_link_resolves(self):
        pages = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *PROJECT.glob("docs/**/*.md")]
        links = [(page, link) for page in pages for link in relative_links(page)]
        self.assertGreater(len(links), 50)
        self.assertEqual([f"{page.relative_to(PROJECT)}: {link}" for page, link in links
                          if not resolves(page, link)], [])

    def test_each_quoted_message_is_in_the_source(self):
        texts = [text for code in sources().values() for text in strings_in(code)]
        texts += [path.read_text() for path in (PROJECT / "src/netmod/common").glob("*")
                  if path.suffix in (".txt", ".m4")]
        texts += [(PROJECT / "maint" / name).read_text()
                  for name in ("graft", "quickstart", "lib/common.sh", "lib/mpich-source.sh")]
        texts.append((PROJECT / "configure.ac").read_text())
        everything = "\n".join(texts)
        fragments = quoted_fragments()
        self.assertGreater(len(fragments), 100)
        self.assertEqual([fragment for fragment in fragments if fragment not in everything], [],
                         "correct these in docs/troubleshooting.md")

    def test_each_message_of_the_library_is_quoted(self):
        telling = [fragment for fragment in quoted_fragments() if len(fragment) >= 10]
        missing = []
        for path, code in sources().items():
            if {"softhca", "tune"} & set(path.relative_to(PROJECT).parts):
                continue
            for statement in RAISES.findall(code):
                text = "\n".join(strings_in(statement))
                is_mere_frame = len(re.findall(r"[a-z]{4,}", text)) < 3
                if not is_mere_frame and not any(fragment in text for fragment in telling):
                    missing.append(f"{path.name}: {text}")
        self.assertEqual(missing, [], "explain these in docs/troubleshooting.md")
