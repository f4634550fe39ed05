"""Errors as RFC 9457 problems."""

from http import HTTPStatus

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from brainloop.domain.errors import BrainLoopError, Kind
from brainloop.domain.views import Problem

_STATUSES = {
    Kind.INVALID: HTTPStatus.UNPROCESSABLE_ENTITY,
    Kind.UNAUTHENTICATED: HTTPStatus.UNAUTHORIZED,
    Kind.FORBIDDEN: HTTPStatus.FORBIDDEN,
    Kind.MISSING: HTTPStatus.NOT_FOUND,
    Kind.CONFLICT: HTTPStatus.CONFLICT,
    Kind.TOO_LARGE: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    Kind.TOO_MANY: HTTPStatus.TOO_MANY_REQUESTS,
    Kind.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
    Kind.BROKEN: HTTPStatus.INTERNAL_SERVER_ERROR,
}
HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


def problem_of(error: BrainLoopError) -> Problem:
    status = _STATUSES[error.kind]
    return Problem(title=status.phrase, status=status.value, detail=error.message, code=error.code)


async def problem_response(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException):
        detail = f"There is no {request.method} {request.url.path}. The routes are at /docs."
        problem = Problem(
            title=error.detail, status=error.status_code, detail=detail, code="ERR_NO_ROUTE"
        )
        headers.update(error.headers or {})
    elif isinstance(error, BrainLoopError):
        problem = problem_of(error)
    else:
        problem = problem_of(BrainLoopError("ERR_INTERNAL", "A bug in BrainLoop: see its log."))
    headers |= HEADERS.get(problem.status, {})
    return Response(
        msgspec.json.encode(problem), problem.status, headers, "application/problem+json"
    )
