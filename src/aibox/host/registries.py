"""The hosts that a preset stands for in any image, whatever the user has set."""

from urllib.parse import urlsplit

from aibox.core.egress import PRESETS

# These tools are not in the base image to be asked. So a library says where it would download a package from.
_EXAMPLES = {
    "go": "pkg:golang/example.com/module@v1.0.0",
    "cargo": "pkg:cargo/example@1.0.0",
    "rubygems": "pkg:gem/example@1.0.0",
    "maven": "pkg:maven/com.example/example@1.0.0",
}


def built_in(preset: str) -> list[str]:
    if preset not in _EXAMPLES:
        return list(PRESETS[preset])
    from packageurl.contrib.purl2url import get_download_url

    url = get_download_url(_EXAMPLES[preset])
    if not (host := urlsplit(url or "").hostname):
        return []
    if preset == "go":  # its checksum database is beside its proxy
        return [host, f"*.{host.partition('.')[2]}"]
    # Cargo and RubyGems have their index and their files on names below the registry's.
    return [host] if preset == "maven" else [host, f"*.{host}"]
