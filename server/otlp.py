"""OTLP over HTTP."""

from fastapi import FastAPI

from brainloop.server.intake import Gatherer
from brainloop.server.service import Service


def add_routes(app: FastAPI, service: Service, gatherer: Gatherer) -> None:
    pass
