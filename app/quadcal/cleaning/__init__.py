"""Reduces mail and HTML to what a person would read. Any other text is left exactly as it is.

This package imports nothing of QuadCal, because a student's export has a copy of it.
"""


def clean(text: str) -> str:
    """Return the visible words of the text's new message. Nothing in it is fetched or run."""
    if "\n" not in text and "<" not in text:
        return text
    # The libraries take time to import, which most tasks are spared.
    from .markup import as_mail
    from .replies import new_message

    subject, body = as_mail(text)
    return f"{subject}\n\n{new_message(body)}".strip() if subject else new_message(body)
