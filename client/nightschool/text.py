"""The one form of a label, which client and server share."""

import unicodedata


def normal_label(text: str) -> str:
    """Trim and normalise, so that labels which look the same are the same. Case is kept."""
    return unicodedata.normalize("NFC", text).strip()
