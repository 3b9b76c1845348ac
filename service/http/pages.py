"""The playground's static files. They hold no secret, and a browser fetches them without a key."""

from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "json": "application/json"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def page_routes() -> list[Route]:
    def route(name: str, content: bytes) -> Route:
        async def send(request: Request) -> Response:
            return Response(content, headers=_HEADERS, media_type=_TYPES[name.rpartition(".")[2]])

        return Route("/" if name == "index.html" else f"/playground/{name}", send)

    found = files(__package__).joinpath("playground").iterdir()
    return [route(file.name, file.read_bytes()) for file in found if file.name.rpartition(".")[2] in _TYPES]
