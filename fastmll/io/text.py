"""Displaying users' text."""


def replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
