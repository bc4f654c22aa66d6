"""Text version 1's cleaning rules, for the migration that decides which stored scores are still valid."""

import regex

from newsim.text.cleaning import TextCleaner, clean_article, clean_comment

# The two versions agree on text that does not match this. Java and Python read the pattern alike.
AFFECTED_PATTERN = r"[@＠﹫\[［﹇<&]|;base64,|src=\x22"

_TAG = regex.compile(r"""</?[a-z][a-z0-9:]*+(?:\s[^<>=]*+=[^<>]*+|\s*+/?)>|<!doctype[^<>]*+>""", regex.I)
_EMOTICON = regex.compile(r"\[[a-z]{0,6}+\p{Han}{0,7}+[a-z0-9]{0,6}+\]")
_MENTION = regex.compile(r"(?<![a-z0-9])@[\w\-·]{1,20}+(?![\w\-·]):?")


class _Version1Cleaner(TextCleaner):
    def remove_tags(self, text: str) -> str:
        return _TAG.sub("", text)

    def remove_emoticons(self, text: str) -> str:
        return _EMOTICON.sub(" ", text)

    def remove_mentions(self, text: str) -> str:
        return _MENTION.sub(" ", text)


def has_cleaning_changed(text: str | None) -> bool:
    return _Version1Cleaner().clean_comment(text) != clean_comment(text)


def has_article_cleaning_changed(text: str | None) -> bool:
    return _Version1Cleaner().clean_article(text) != clean_article(text)
