"""The report's HTML on A4 pages."""

import io

import plutoprint

from brainloop.domain.sla_views import SlaReport


def of(html: str, report: SlaReport) -> bytes:
    book, out = plutoprint.Book(plutoprint.PAGE_SIZE_A4), io.BytesIO()
    book.load_html(html)
    # The report's own time, so that computing it again gives the same bytes.
    book.set_metadata(plutoprint.PDF_METADATA_CREATION_DATE, f"{report.as_of:%Y-%m-%dT%H:%M:%SZ}")
    book.write_to_pdf_stream(out)
    return out.getvalue()
