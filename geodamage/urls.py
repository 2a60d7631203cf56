"""URLs, any part of which can be a password or a token. Only a file's name is ever shown."""

import re
from pathlib import PurePath
from urllib.parse import unquote

# A Path makes one slash of a URL's two, and Windows turns it round. GDAL has prefixes of its own.
URL = r"(?:/vsi\w+[/?]|\b(?:https?|ftp|s3|gs|az):[/\\]|\b[a-z][\w+]+://)"
# A password can hold any sign, so after `name:` all up to the @ goes, unless that was `host:port`.
LOGIN = r"(:[/\\]+)(?:[^/\\?#]*|[^/\\?#:\[]*:(?!\d+[/\\?#]).*?)@"


def is_remote(path: str) -> bool:
    """Say whether a path is a URL."""
    return "://" in path or bool(re.match(r"/vsi(curl|s3|gs|az|adls)\b", path))


def file_name(path: str) -> str:
    """Name a file without its folders, or the passwords and tokens that a URL can hold.

    >>> file_name("https://me:pw@host/a/b.tif?sig=x/y"), file_name("https://me:pw@host?sig=x")
    ('b.tif', 'host')
    >>> {file_name(f"https://me:pa{sign}ss@host/a.tif") for sign in ";?#/@"}
    {'a.tif'}
    >>> file_name("https://host:8443/a.tif?user=me@secret")
    'a.tif'
    """
    if not re.search(URL, path, re.I):
        return PurePath(path).name
    if path.startswith("/vsicurl?"):  # options, one of which is the quoted URL
        path = unquote(path.partition("url=")[2].partition("&")[0])
    address = re.split("[?#;]", re.sub(LOGIN, r"\1", path, count=1))[0].rstrip("/\\")
    return re.split(r"[/\\@]", address)[-1]


def without_urls(message: str) -> str:
    """Put its file's name in the place of each URL.

    >>> without_urls("https://host/roads.shp?token=x: no such file. Is tcp://host:8786 up?")
    'roads.shp: no such file. Is tcp://host:8786 up?'
    """

    def shorten(found: re.Match[str]) -> str:
        bare_host = re.fullmatch(r"\w+://[\w.:\[\]-]+", found[0])
        return found[0] if bare_host else file_name(found[0])

    return re.sub(rf"{URL}\S*[^\s:,.')]", shorten, message, flags=re.I)
