import queue
import sys
import time

import httpx
import pytest
from proxy import answer

from pico_client import Pending, PermissionDeniedError, SignatureError, sign_token


def test_a_signed_token_does_only_what_it_says(connect, node, pico, name):
    pico.stream(f"{name}/a").append(b"a", create=True)
    for scope in ({"stream": f"{name}/a"}, {"prefix": f"{name}/"}):
        browser = connect(token=sign_token(node.token, **scope))
        assert browser.stream(f"{name}/a").read().next_seq == 1
        with pytest.raises(PermissionDeniedError):
            browser.stream(f"{name}/a").append(b"b")
        with pytest.raises(PermissionDeniedError):
            browser.stream(name).read()


def test_wrong_claims_are_refused(node):
    for claims in (
        {},
        {"stream": "/a", "prefix": "/"},
        {"stream": "/a", "ops": "read"},
        {"prefix": "/", "lifetime": 0},
    ):
        with pytest.raises(ValueError):
            sign_token(node.token, **claims)
    with pytest.raises(ValueError, match="cannot sign"):
        sign_token(sign_token(node.token, stream="/a"), stream="/a")


def test_without_the_extra_the_error_names_it(node, monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.asymmetric.ed25519", None)
    with pytest.raises(ImportError, match="signing"):
        sign_token(node.token, stream="/a")


def test_only_a_genuine_call_to_a_webhook_passes(node, pico, proxy, name, monkeypatch):
    calls, headers = queue.Queue(), {"Authorization": f"Bearer {node.token}"}

    def webhook(request):
        calls.put((request.headers["Webhook-Signature"], request.body))
        answer(200, b'{"done":true}')(request)

    def next_call():
        pico.stream(name).append(b"", create=True)
        return calls.get(timeout=30)

    proxy.faults = [webhook] * 2
    ours = {"subscription": name[1:], "url": f"{proxy.url}/wake"}
    pico.subscription(name[1:]).create(name, webhook_url=ours["url"])
    assert pico.verify_webhook(*next_call(), **ours) == [Pending(name, 0, 0, 1, 1)]

    httpx.post(f"{node.admin_url}/admin/webhook-keys", headers=headers).raise_for_status()
    signature, body = next_call()
    assert pico.verify_webhook(signature, body, **ours) == [Pending(name, 0, 1, 2, 1)]

    def refused(signature, body, **others):
        with pytest.raises(SignatureError):
            pico.verify_webhook(signature, body, **{**ours, **others})

    refused(signature, body + b" ")
    refused(signature, body, subscription="another")
    refused(signature, body, url=f"{proxy.url}/another")
    for wrong in (None, "", "t=x,kid=,ed25519=é", signature.replace("kid=", "kid=x"), signature[:-4]):
        refused(wrong, body)
    later = time.time() + 400
    monkeypatch.setattr(time, "time", lambda: later)
    refused(signature, body)
