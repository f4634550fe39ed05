"""The report's HTML on A4 pages."""

import io
import unicodedata

import plutoprint

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.sla_views import SlaReport

_NO_FONT_HAS = "\u0378"
_EAST_ASIAN = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL")


def of(html: str, report: SlaReport) -> bytes:
    _check_fonts(html)
    book, out = plutoprint.Book(plutoprint.PAGE_SIZE_A4), io.BytesIO()
    book.load_html(html)
    # The report's own time, so that computing it again gives the same bytes.
    book.set_metadata(plutoprint.PDF_METADATA_CREATION_DATE, f"{report.as_of:%Y-%m-%dT%H:%M:%SZ}")
    book.write_to_pdf_stream(out)
    return out.getvalue()


def _check_fonts(text: str) -> None:
    """Fonts come from the system, and a letter that none has would be a box without a word."""
    letters = (it for it in sorted(set(text), reverse=True) if unicodedata.category(it)[0] == "L")
    scripts = {unicodedata.name(it, "?").split()[0]: it for it in letters}
    box = _pixels(_NO_FONT_HAS)
    for script, letter in scripts.items():
        if _pixels(letter) == box:
            package = "fonts-noto-cjk" if script in _EAST_ASIAN else "fonts-noto-core"
            message = (
                f"No installed font has {letter!r}, so the PDF would show boxes. Install one (on "
                f"Debian or Ubuntu: apt install {package}), or write the report as .html."
            )
            raise BrainLoopError("ERR_INVALID", message)


def _pixels(letter: str) -> bytes:
    book, canvas = plutoprint.Book(), plutoprint.ImageCanvas(48, 48)
    book.load_html(f'<body style="font: 16px sans-serif">{letter}')
    book.render_document(canvas)
    return bytes(canvas.get_data())
