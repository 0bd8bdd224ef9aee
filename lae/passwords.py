"""Keeping the password in a store's address out of all that is printed or saved."""

import json
import os
import re

# Hydra prints and saves its overrides. So it gets them masked, and the real addresses go round it in this variable.
UNMASKED = "LAE_UNMASKED_ADDRESSES"
IN_A_QUERY = r"(?i)([?&;][\w.-]*(?:password|passwd|pwd|secret|token|odbc_connect)\\?=)"
AFTER_A_NAME = r"(://[^/:\s]*):"


def masked(address: str) -> str:
    """One address, with *** for a password after the user's name or in the query."""
    address = re.sub(IN_A_QUERY + "[^&]+", r"\1***", address)
    return re.sub(AFTER_A_NAME + r"(?!\d+/).*@", r"\1:***@", address)


def without_passwords(text: str) -> str:
    """The same for each address in a text."""
    return re.sub(r"""://[^\s]*[^\s'"]""", lambda address: masked(address[0]), text)


def mask_override(override: str) -> str:
    """A command line's override with its addresses masked. `unmasked` gives them back, in child processes too."""
    key, _, value = override.partition("=")
    if not key.lstrip("+").startswith("tracking") or "${" in value:
        return override
    if not value.startswith(("'", '"', "{")):
        address = value.replace("\\=", "=")
        return override if masked(address) == address else f"{key}='{_remember(address)}'"
    return re.sub(
        r"""(?<=['"])\w[\w+.-]*://[^'"]*|\w[\w+.-]*://[^,}]*""", lambda address: _remember(address[0]), override
    )


def unmasked(address: str) -> str:
    """The address that `mask_override` replaced with this one, or else this one."""
    return json.loads(os.environ.get(UNMASKED, "{}")).get(address, address)


def _remember(address: str) -> str:
    os.environ[UNMASKED] = json.dumps(json.loads(os.environ.get(UNMASKED, "{}")) | {masked(address): address})
    return masked(address)
