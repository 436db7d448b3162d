"""A network camera's address, whose password must reach no message, file or file name."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote

from uwdetect.errors import InputError

SCHEMES = ("rtsp", "rtsps", "rtmp", "udp")
ESCAPING = "in a password, write / as %2F, ? as %3F, # as %23 and @ as %40"

_HOST = r"(?P<host>[\w.-]*|\[[0-9a-fA-F:.]+\])(?::\d+)?(?P<rest>[/?#].*)?"
_STANDARD = re.compile(rf"(?:(?P<login>[^/?#]*)@)?{_HOST}", re.DOTALL)
_AS_TYPED = re.compile(rf"(?P<login>.*)@{_HOST}", re.DOTALL)  # the login may hold any character


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    # None where the address can be read in two ways, in one of which the host is a password's part.
    host: str | None


def is_address(text: str) -> bool:
    return "://" in text


def may_hold_a_password(text: str) -> bool:
    """Whether a source that is no file could be a mistyped address."""
    return bool(re.search(rf":.*@|^\W*({'|'.join(SCHEMES)})[:/]|pass\w*=|pwd=", text, re.I | re.S))


def parse_address(text: str) -> Address:
    scheme, _, rest = text.strip().partition("://")
    scheme = scheme.lower()
    if scheme not in SCHEMES:
        schemes = ", ".join(f"{scheme}://" for scheme in SCHEMES)
        raise InputError(f"an address must be a camera's ({schemes}); download files first")
    standard, typed = _STANDARD.fullmatch(rest), _AS_TYPED.fullmatch(rest)
    if standard and "@" not in (standard["rest"] or ""):
        return Address(f"{scheme}://{rest}", standard["host"].strip("[]"))
    # A later @ ends a password that holds a / ? or #, or else belongs to the path or the query.
    if standard and (not typed or "." in standard["host"] or "=" in standard["rest"]):
        return Address(f"{scheme}://{rest}", None)
    if typed:
        login = quote(typed["login"], safe=":", errors="surrogateescape")
        host = None if standard or "=" in typed["login"] else typed["host"].strip("[]")
        return Address(f"{scheme}://{login}{rest[typed.end('login') :]}", host)
    raise InputError(f"expected a camera's address as {scheme}://[user:password@]host[:port]/path")
