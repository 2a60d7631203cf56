"""URLs, any part of which can be a password or a token. Only a file's name is ever shown."""

import re
from pathlib import PurePath
from urllib.parse import unquote

# A Path makes one slash of a URL's two, and Windows turns it round. GDAL has prefixes of its own.
URL = r"(?:/vsi\w+[/?]|\b(?:https?|ftp|s3|gs|az):[/\\]|\b[a-z][\w+]+://)"
# A password can hold any sign, so after `name:` all up to the @ goes, unless that was `host:port`.
LOGIN = r"(:[/\\]+)(?:[^/\\?#]*|[^/\\?#:\[]*:(?!\d+[/\\?#]).*?)@"
# Only a part that ends so is taken for a file's name. A token can have dots in it too.
FILE_NAME = (
    r".+\.(tiff?|jp2|img|ntf|vrt|mbtiles|jpe?g|png|webp|gpkg|shp|fgb|gdb|(geo)?(jsonl?|parquet)|"
    r"km[lz]|osm|pbf|[ct]sv|txt|xlsx|ods|zip|gz|toml|xml|html)"
)


def is_remote(path: str) -> bool:
    """Say whether a path is a URL."""
    return "://" in path or bool(re.match(r"/vsi(curl|s3|gs|az|adls)\b", path))


def file_name(path: str) -> str:
    """Name a file without its folders, or the passwords and tokens that a URL can hold.

    A URL with no file's name in it is known by its host.

    >>> file_name("https://me:pw@host/a/b.tif?sig=x/y"), file_name("https://me:pw@host?sig=x")
    ('b.tif', 'host')
    >>> {file_name(f"https://me:pa{sign}ss@host/a.tif") for sign in ";?#/@"}
    {'a.tif'}
    >>> file_name("https://host:8443/a.tif?user=me@secret")
    'a.tif'
    >>> file_name("https://host:8443/get/to.ken"), file_name("/vsicurl/https://host/a.tif/token")
    ('host', 'a.tif')
    """
    if not re.search(URL, path, re.I):
        return PurePath(path).name
    if path.startswith("/vsicurl?"):  # options, one of which is the quoted URL
        path = unquote(path.partition("url=")[2].partition("&")[0])
    address = re.split("[?#;]", re.sub(LOGIN, r"\1", path, count=1))[0]
    without_scheme = re.split(URL, address, flags=re.I)[-1]
    host, *parts = re.split(r"[/\\@]", without_scheme.strip("/\\"))
    names = [part for part in parts if re.fullmatch(FILE_NAME, part, re.I)]
    return names[-1] if names else re.sub(r":\d+$", "", host)


def without_urls(message: str) -> str:
    """Put its file's name in the place of each URL.

    >>> without_urls("https://host/roads.shp?token=x: no such file. Is tcp://host:8786 up?")
    'roads.shp: no such file. Is tcp://host:8786 up?'
    """

    def shorten(found: re.Match[str]) -> str:
        bare_host = re.fullmatch(r"\w+://[\w.:\[\]-]+", found[0])
        return found[0] if bare_host else file_name(found[0])

    return re.sub(rf"{URL}\S*[^\s:,.')]", shorten, message, flags=re.I)
