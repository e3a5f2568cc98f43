"""The web console's files. They hold no data, so they need no key."""

from pathlib import Path

from litestar import Response, Router, get
from litestar.params import FromPath

from harness.errors import HarnessError

FOLDER = Path(__file__).with_name("static")
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
FILES = {str(path.relative_to(FOLDER)): path for path in FOLDER.rglob("*") if path.suffix in MEDIA_TYPES}
HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def _file(name: str) -> Response[bytes]:
    if not (path := FILES.get(name)):
        raise HarnessError("not_found", "the console has no such file")
    return Response(path.read_bytes(), media_type=MEDIA_TYPES[path.suffix], headers=HEADERS)


@get("/")
async def console_page() -> Response[bytes]:
    return _file("index.html")


@get("/console/{name:path}")
async def console_file(name: FromPath[str]) -> Response[bytes]:
    return _file(name.removeprefix("/"))


ROUTER = Router("/", route_handlers=[console_page, console_file])
