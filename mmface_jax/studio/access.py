"""Keeps out the computer's other accounts, with a token in the address as Jupyter has."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Gradio calls this itself while it starts. It reveals nothing, and acts only once.
_STARTUP = "/gradio_api/startup-events"
_REFUSAL = "Open the whole address that `mmface studio` printed last, with its token."


class RequireToken:
    """Admits a request with the token in its address, or in the cookie that such a request sets."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == _STARTUP:
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        cookie = f"mmface-{scope['server'][1]}"  # Browsers share cookies among a host's ports.

        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                setting = f"{cookie}={self._token}; Path=/; HttpOnly; SameSite=Strict"
                MutableHeaders(scope=message).append("Set-Cookie", setting)
            await send(message)

        if self._is_token(request.cookies.get(cookie, "")):
            return await self._app(scope, receive, send)
        if self._is_token(request.query_params.get("token", "")):
            return await self._app(scope, receive, send_with_cookie)
        return await PlainTextResponse(_REFUSAL, 401)(scope, receive, send)

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(), self._token.encode())
