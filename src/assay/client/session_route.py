"""TLS and proxies, through aiohttp."""

import time

import aiohttp

from assay.client.transfer import (
    CONNECT_TIMEOUT_S,
    RETRY_HEADERS,
    Transfer,
    Unreachable,
    raise_if_out_of_files,
)

_TRUST_IT = "Use the host name that it was issued for, and set SSL_CERT_FILE to a private issuer's PEM file."


class SessionRoute:
    def __init__(self, url: str, headers: dict[str, str], proxy: str | None) -> None:
        self._url, self._proxy = url, proxy
        self._session = aiohttp.ClientSession(
            # Only TLS makes a new connection dear enough to show in the time to first token.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
            if url.startswith("https:")
            else aiohttp.TCPConnector(limit=0, force_close=True),
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def fetch(self, path: str, body: bytes | None, transfer: Transfer) -> None:
        method = "GET" if body is None else "POST"
        try:
            async with self._session.request(
                method, self._url + path, data=body, proxy=self._proxy, allow_redirects=False
            ) as response:
                transfer.status = response.status
                headers = response.headers
                transfer.retry_after = {name: headers[name] for name in RETRY_HEADERS if name in headers}
                while piece := await response.content.readany():
                    transfer.add(piece, time.perf_counter())
                    if transfer.error:
                        response.close()
                        return
        except aiohttp.ClientConnectorCertificateError as error:
            why = getattr(error.certificate_error, "verify_message", error.certificate_error)
            raise Unreachable(f"its certificate is not trusted ({why})", _TRUST_IT) from error
        except aiohttp.ClientConnectorError as error:
            raise_if_out_of_files(error.os_error)
            raise Unreachable(error.os_error) from error
        except aiohttp.ConnectionTimeoutError as error:
            raise Unreachable(error) from error
        except aiohttp.InvalidURL as error:
            raise Unreachable("not a valid URL") from error
        except (aiohttp.ClientError, OSError) as error:
            raise_if_out_of_files(error)
            transfer.broke(type(error).__name__)
