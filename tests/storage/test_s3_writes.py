"""Each way of writing follows the user's encryption, ACL, storage class, CA bundle and region."""

import ssl
import uuid
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import fsspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shardmill import StorageError
from shardmill.storage.locations import open_storage
from shardmill.storage.s3_small_objects import REQUESTS_LEFT_TO_S3FS
from tests.support.proxy import by_obstore, proxy_to, signer

pytestmark = pytest.mark.slow

KEY = "arn:aws:kms:us-east-1:123456789012:key/1234abcd"
LARGE = bytes(5 * 2**20 + 1)


@pytest.fixture(autouse=True)
def _small_parts_and_own_connection(monkeypatch):
    monkeypatch.setenv("AWS_SDK_UA_APP_ID", uuid.uuid4().hex)
    monkeypatch.setattr("shardmill.storage.s3._UPLOAD_PART_BYTES", 5 * 2**20)
    monkeypatch.setattr("shardmill.storage.s3.MOST_BYTES_AT_ONCE", 5 * 2**20)


def write_in_every_way(location, proxy, rule=lambda request, headers: None):
    """Return whether obstore sent any of the requests."""
    storage, senders = open_storage(location), set()

    def rules(request, headers):
        senders.add(by_obstore(headers))
        if request.is_copy and request.path.endswith("/large-copy"):
            return 400, "InvalidRequest"
        return rule(request, headers)

    proxy.rule = rules
    assert storage.create("created", b"data")
    for _ in range(REQUESTS_LEFT_TO_S3FS):
        storage.write("early", b"data")
    storage.write("late", b"data")
    with storage.writer("large") as append:
        append(LARGE)
    storage.copy("late", "copy")
    storage.copy("large", "large-copy")
    assert (storage.read("copy"), storage.read("large-copy")) == (b"data", LARGE)
    return True in senders


def of_each_object(place, method):
    bucket, _, folder = place.removeprefix("s3://").partition("/")
    names = place.names()
    assert len(names) == 6
    return [place.fs.call_s3(method, Bucket=bucket, Key=f"{folder}/{name}") for name in names]


@pytest.fixture
def front(moto_server, monkeypatch):
    with proxy_to(moto_server.endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy


@pytest.mark.parametrize("given_in", ["location", "variable", "both"])
def test_every_object_has_the_kms_key(moto, front, given_in, monkeypatch):
    if given_in != "location":
        monkeypatch.setenv("AWS_SSE_KMS_KEY_ID", KEY if given_in == "variable" else "other")
    assert write_in_every_way(moto if given_in == "variable" else f"{moto}?kms_key={KEY}", front)
    for found in of_each_object(moto, "head_object"):
        assert (found["ServerSideEncryption"], found["SSEKMSKeyId"]) == ("aws:kms", KEY)


@pytest.mark.parametrize("given_in", ["location", "fsspec"])
def test_every_object_has_the_acl_and_storage_class(moto, front, given_in, monkeypatch):
    location = f"{moto}?acl=public-read&storage_class=STANDARD_IA"
    if given_in == "fsspec":
        location, extras = moto, {"ACL": "public-read", "StorageClass": "STANDARD_IA"}
        monkeypatch.setitem(fsspec.config.conf, "s3", {"s3_additional_kwargs": extras})
    write_in_every_way(location, front)
    assert {found["StorageClass"] for found in of_each_object(moto, "head_object")} == {
        "STANDARD_IA"
    }
    assert all("AllUsers" in str(found) for found in of_each_object(moto, "get_object_acl"))


@pytest.mark.parametrize(("settings", "redirects"), [("", 1), ("?region=eu-south-1", 0)])
def test_both_clients_sign_for_the_buckets_region(s3, proxy, settings, redirects):
    def only_in_milan(_, headers):
        is_right = signer(headers)[1] == "eu-south-1"
        return None if is_right else (400, "AuthorizationHeaderMalformed", "eu-south-1")

    assert write_in_every_way(s3 + settings, proxy, only_in_milan)
    assert sum(not request.is_copy for request in proxy.refused) == redirects
    assert open_storage(s3 + settings).route("late") == (f"{proxy.endpoint}/tests", "eu-south-1")


def certificate(name, issuer=None):
    """Return the key and certificate of an authority, or with `issuer` those of 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    signing_key, signed_by = (issuer[0], issuer[1].subject) if issuer else (key, subject)
    builder = (
        x509.CertificateBuilder(signed_by, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(1))
        .not_valid_after(now + timedelta(1))
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False
        )
    )
    return key, builder.sign(signing_key, hashes.SHA256())


@pytest.fixture
def private_tls(moto_server, tmp_path, monkeypatch):
    """A proxy whose certificate comes from the second authority in the file `bundle`."""
    pem, authority = serialization.Encoding.PEM, certificate("ours")
    key, own = certificate("server", authority)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "server").write_bytes(secret + own.public_bytes(pem))
    both = (certificate("unrelated")[1], authority[1])
    (tmp_path / "bundle").write_bytes(b"".join(one.public_bytes(pem) for one in both))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server")
    with proxy_to(moto_server.endpoint, tls) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        proxy.bundle = str(tmp_path / "bundle")
        yield proxy


@pytest.mark.parametrize("given_in", ["location", "variable"])
def test_both_clients_trust_the_ca_bundle(moto, private_tls, given_in, monkeypatch):
    if given_in == "variable":
        monkeypatch.setenv("AWS_CA_BUNDLE", private_tls.bundle)
    settings = f"?ca_bundle={private_tls.bundle}" * (given_in == "location")
    assert write_in_every_way(moto + settings, private_tls)


@pytest.mark.parametrize(
    ("settings", "problem"), [("", "AWS_CA_BUNDLE"), ("?ca_bundle=absent", "absent does not exist")]
)
def test_an_unknown_authority_or_a_missing_bundle_is_not_retried(
    moto, private_tls, settings, problem
):
    with pytest.raises(StorageError, match=problem) as caught:
        open_storage(moto + settings).write("file", b"data")
    assert (caught.value.transient, private_tls.requests) == (False, [])
