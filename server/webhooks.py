"""Signs and sends messages as Standard Webhooks."""

import base64
import hmac
import html
import secrets
from urllib.parse import unquote

import msgspec
import urllib3
from msgspec import Struct
from urllib3.exceptions import HTTPError, LocationParseError
from urllib3.util import make_headers, parse_url

from brainloop.domain.alerts import Format, Ping, WebhookRequest
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import SECOND, Object, from_ns

_TIMEOUT_S = 5


class Webhook(Struct, frozen=True):
    name: str
    url: str
    format: Format
    secret: str

    @property
    def host(self) -> str:
        return parse_url(self.url).host or ""


class Message(Struct, frozen=True):
    id: str  # the same on every attempt, so that a receiver can drop a repeat
    type: str
    at_ns: int
    text: str
    data: Object


def new_webhook(request: WebhookRequest) -> Webhook:
    try:
        url = parse_url(request.url.strip())
    except LocationParseError:
        url = None
    if not (url and url.host and url.scheme in ("http", "https")):
        raise BrainLoopError("ERR_INVALID", "A webhook needs a URL such as https://host/path.")
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    return Webhook(request.name, url.url, request.format, secret)


def send(webhook: Webhook, message: Message, now_ns: int) -> Ping:
    """It follows no redirect, and reads nothing of the answer but its status."""
    body, sent_s = _body(webhook.format, message), now_ns // SECOND
    key = base64.b64decode(webhook.secret.removeprefix("whsec_"))
    signature = hmac.digest(key, b"%b.%d.%b" % (message.id.encode(), sent_s, body), "sha256")
    login = parse_url(webhook.url).auth
    headers = make_headers(user_agent="BrainLoop", basic_auth=login and unquote(login)) | {
        "content-type": "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": str(sent_s),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    with urllib3.PoolManager(retries=False, timeout=urllib3.Timeout(total=_TIMEOUT_S)) as pool:
        try:
            with pool.request(
                "POST", webhook.url, body, headers=headers, redirect=False, preload_content=False
            ) as response:
                return Ping(200 <= response.status < 300, str(response.status))
        except HTTPError as error:  # its text would hold the URL
            return Ping(False, type(error).__name__)


def _body(format: Format, message: Message) -> bytes:
    if format == "slack":  # it reads <…> as a link or a mention
        return msgspec.json.encode(
            {"text": html.escape(message.text, quote=False), "mrkdwn": False}
        )
    timestamp = from_ns(message.at_ns)
    return msgspec.json.encode({"type": message.type, "timestamp": timestamp, "data": message.data})
