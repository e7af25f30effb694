"""The messages for S3's refusals, from a server that answers with the errors that AWS documents."""

import os

import pytest
from fastapi import FastAPI, Response

from quadcal.errors import Unavailable
from quadcal.store.opening import open_store
from tests.servers import serving


@pytest.mark.parametrize(
    ("status", "code", "more", "advice"),
    [
        (301, "PermanentRedirect", "", "another region. Set AWS_REGION"),
        (400, "IllegalLocationConstraintException", "", "another region. Set AWS_REGION"),
        (400, "AuthorizationHeaderMalformed", "<Region>eu-west-2</Region>", "eu-west-2. Set AWS_REGION"),
        (403, "SignatureDoesNotMatch", "<AWSAccessKeyId>s3cret</AWSAccessKeyId>", "SignatureDoesNotMatch"),
        (200, "", "<html>s3cret", "Check --store, AWS_ENDPOINT_URL"),
    ],
)
def test_a_refusal_says_what_to_change(monkeypatch, status, code, more, advice):
    app = FastAPI()

    @app.get("/{path:path}")
    def refuse():
        return Response(f"<Error><Code>{code}</Code>{more}</Error>", status, media_type="application/xml")

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with serving(app) as url:
        for name, value in {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "s3cret", "SECRET_ACCESS_KEY": "x"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        with pytest.raises(Unavailable, match=advice) as raised:
            open_store("s3://bucket")
    assert "s3cret" not in str(raised.value)
