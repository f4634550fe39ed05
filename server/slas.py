"""SLA reports and alerts."""

from brainloop.server.alerts import Alerts
from brainloop.server.reports import Reports


class Slas(Reports, Alerts):
    pass
