"""Puts the output of a comparison into a page of the manual, in place of its earlier output."""

import contextlib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from programs import CompareError


@dataclass
class Page:
    """A section lies between the lines `<!-- bench/compare NAME -->` and `<!-- end -->`."""

    path: Path | None
    machine: str = ""

    def split(self, name: str) -> tuple[str, str]:
        """The text before the section and the text after it."""
        text = self.path.read_text(encoding="utf-8") if self.path else ""
        found = re.search(rf"<!-- bench/compare {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if not found:
            raise CompareError(f"{self.path} has no lines <!-- bench/compare {name} --> and <!-- end -->")
        return text[: found.start(1)], text[found.end(1) :]

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[None]:
        """Copies what is printed meanwhile. The page has its own headings, so the title becomes a caption."""
        if not self.path:
            yield
            return
        self.split(name)  # fails before the measuring and not after it
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            yield
        print(printed.getvalue(), end="", flush=True)
        title, _, body = printed.getvalue().removeprefix("## ").partition("\n")
        before, after = self.split(name)
        self.path.write_text(f"{before}*{title}; {self.machine}.*\n{body}{after}", encoding="utf-8")
