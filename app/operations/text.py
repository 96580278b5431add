"""The rules for users' text."""

import unicodedata

from app.errors import BadInput, TooLarge
from nightschool.text import normal_label


def storable(text: str, what: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise BadInput(f"{what} {text[:60]!r} holds a control character or broken Unicode. Remove it.")
    return text


def clean_label(text: str, max_characters: int) -> str:
    # Normalising shortens text by a factor of 4 at most, and takes long on a huge one.
    label = normal_label(text) if len(text := text.strip()) <= 4 * max_characters else text
    if not label:
        raise BadInput("A label is blank. Give it a name, or leave it out for a sample without a label.")
    if len(label) > max_characters:
        raise TooLarge(f"The label {label[:60]!r}... has {len(label)} characters, past the limit of {max_characters}.")
    return storable(label, "The label")
