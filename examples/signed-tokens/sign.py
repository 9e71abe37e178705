"""Derives a signed stream token from a parent token, offline.

PICO_TOKEN=… python sign.py /chats/jo [OP…]
"""

import base64
import os
import re
import sys
import time
from collections.abc import Sequence

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

LIFETIME_MAX_SEC = 24 * 3600


def sign(
    parent: str,
    *,
    stream: str | None = None,
    prefix: str | None = None,
    ops: Sequence[str] = ("read",),
    lifetime_sec: int = 900,
) -> str:
    """A token that can do no more than its parent, and dies with it."""
    parts = re.fullmatch(r"([\w-]+)\.([\w-]{43})", parent, re.ASCII)
    if not parts:
        raise ValueError("the parent is not a token from `pico admin tokens issue`")
    if (stream is None) == (prefix is None):
        raise ValueError("give either a stream or a prefix")
    if not 0 < lifetime_sec <= LIFETIME_MAX_SEC:
        raise ValueError("a signed token lives for at most 24 hours")
    parent_id, seed = (base64.urlsafe_b64decode(part + "==") for part in parts.groups())
    streams = {"stream": stream} if prefix is None else {"prefix": prefix}
    return jwt.encode(
        {**streams, "ops": list(ops), "exp": int(time.time()) + lifetime_sec},
        Ed25519PrivateKey.from_private_bytes(seed),
        algorithm="EdDSA",
        headers={"kid": parent_id.decode()},
    )


if __name__ == "__main__":
    if len(sys.argv) < 2 or not os.environ.get("PICO_TOKEN"):
        print("usage: PICO_TOKEN=… python sign.py STREAM [OP…]", file=sys.stderr)
        sys.exit(2)
    print(sign(os.environ["PICO_TOKEN"], stream=sys.argv[1], ops=sys.argv[2:] or ["read"]))
