"""Serving the pages to this machine alone."""

import socket
from collections.abc import Awaitable, Callable
from importlib.resources import files

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.explorer.page import Elsewhere
from poly_pipeline.explorer.site import Site
from poly_pipeline.explorer.visit import PARAMETERS, Visit
from poly_pipeline.store.lake import Lake

_HEADERS = {
    # Plotly writes styles, and makes a picture to download.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def serve(lake: Lake, listener: socket.socket) -> None:
    uvicorn.Server(uvicorn.Config(application(lake), log_level="warning", timeout_graceful_shutdown=2)).run([listener])


def application(lake: Lake) -> Starlette:
    site, plotly = Site(lake), str(files("plotly") / "package_data" / "plotly.min.js")

    def page(request: Request) -> Response:
        given = ((name, value.strip()) for name, value in request.query_params.multi_items() if value.strip())
        visit = Visit(request.url.path.strip("/").removeprefix("overview"), tuple(given))
        try:
            if visit.get("through"):
                raise Elsewhere(visit.with_end_for_last_day().url)
            if not visit.get("download"):
                return HTMLResponse(site.html(visit))
            name, content = site.csv(visit)
            return Response(
                content, headers={"Content-Disposition": f'attachment; filename="{name}"'}, media_type="text/csv"
            )
        except Elsewhere as other:
            return RedirectResponse(other.url)
        except PipelineError as error:
            return PlainTextResponse(str(error), 404)

    routes = [
        *(Route(f"/{path}", page) for path in (*PARAMETERS, "overview")),
        Route("/version", lambda _: PlainTextResponse(site.version())),
        Route("/static/plotly.js", lambda _: FileResponse(plotly, headers={"Cache-Control": "max-age=86400"})),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    return Starlette(routes=routes, middleware=[Middleware(BaseHTTPMiddleware, dispatch=_only_for_this_machine)])


async def _only_for_this_machine(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    """Refuse requests from other sites' pages, also where a site's name has been pointed at this machine."""
    host = request.headers.get("host", "")
    if host.partition(":")[0] not in ("127.0.0.1", "localhost") or request.headers.get("origin") not in (
        None,
        f"http://{host}",
    ):
        return PlainTextResponse("Open the explorer at 127.0.0.1 or localhost.", 403)
    response = await answer(request)
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response
