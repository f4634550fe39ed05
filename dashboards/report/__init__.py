"""An SLA report as a file. The HTML and the PDF come from one template."""

from typing import Literal

from brainloop.domain.sla_views import SlaReport

Format = Literal["html", "pdf", "csv"]


def render(report: SlaReport, format: Format) -> bytes:
    from brainloop.dashboards.report import page, pdf, spreadsheet

    if format == "csv":
        return spreadsheet.to_csv(spreadsheet.report_rows(report))
    html = page.html(report)
    return pdf.of(html, report) if format == "pdf" else html.encode()
