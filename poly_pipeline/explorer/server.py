"""Serving the pages to this machine alone."""

import socket

import streamlit as st
import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose
from streamlit.web.bootstrap import load_config_options

from poly_pipeline.explorer.site import show_site
from poly_pipeline.store.lake import Lake

# These outrank a user's own Streamlit settings.
_OPTIONS = {
    "browser.gatherUsageStats": False,
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "global.developmentMode": False,
    "server.address": "127.0.0.1",
    "server.baseUrlPath": "",
    "server.fileWatcherType": "none",
    "server.headless": True,
    "theme.base": "light",
    "theme.font": "sans-serif",
    "theme.primaryColor": "#2563eb",
}


def serve(lake: Lake, listener: socket.socket) -> None:
    def site() -> None:
        show_site(lake)

    load_config_options(_OPTIONS | {"server.port": listener.getsockname()[1]})
    app = only_for_this_machine(st.App(site))
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).run([listener])


def only_for_this_machine(app: ASGIApp) -> ASGIApp:
    """Refuses other sites' pages. Streamlit would too, but only after looking up our public address."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_our_own(Headers(scope=scope)):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            await PlainTextResponse("Open the explorer at 127.0.0.1 or localhost.", 403)(scope, receive, send)

    return guarded


def _is_our_own(headers: Headers) -> bool:
    host = headers.get("host", "")
    return host.partition(":")[0] in ("127.0.0.1", "localhost") and headers.get("origin") in (None, f"http://{host}")
