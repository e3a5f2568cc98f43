"""/v1/keys"""

import msgspec

from harness.http.call import Call
from harness.http.routes import ADMIN, Routes
from harness.shapes.server import KeyList, KeyRequest, NewKey

route = Routes()


@route("POST /v1/keys", ADMIN, status=201)
async def create_key(request: Call, body: KeyRequest) -> NewKey:
    """Make a key. Its token is shown only here."""
    key, token = await request.services.keys.create(request.caller, body)
    return NewKey(**msgspec.structs.asdict(key), token=token)


@route("GET /v1/keys", ADMIN)
async def list_keys(request: Call) -> KeyList:
    """List keys."""
    return KeyList(request.services.keys.visible_to(request.caller))


@route("DELETE /v1/keys/{key_id}", ADMIN, status=204)
async def revoke_key(request: Call, key_id: str) -> None:
    """Revoke a key."""
    await request.services.keys.revoke(request.caller, key_id)
