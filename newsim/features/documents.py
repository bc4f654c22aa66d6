"""Articles and comments after cleaning and segmentation."""

from dataclasses import dataclass, field

from newsim.text.cleaning import clean_article, clean_comment, clean_quotation
from newsim.text.keywords import extract_keywords
from newsim.text.segmentation import Segmenter

# Increment this when the network input for the same text changes: stored scores then become stale.
TEXT_VERSION = 2
_MAX_COMMENT_CHARACTERS = 1000


@dataclass(frozen=True)
class Article:
    title: str
    body: str
    keywords: tuple[str, ...]

    @property
    def title_keywords(self) -> list[str]:
        return [word for word in self.keywords if word in self.title]


@dataclass(frozen=True)
class Comment:
    """A cleaned and segmented comment. `text` is "" if cleaning removed everything."""

    text: str
    words: tuple[str, ...]
    # The cleaned text that it answers. The network does not read it, so it does not make two comments distinct.
    parent: str = field(default="", compare=False)


def analyse_article(title: str | None, body: str | None, segmenter: Segmenter) -> Article:
    title, body = clean_article(title), clean_article(body)
    return Article(
        title, body, tuple(extract_keywords(segmenter.segment_text(body or title), segmenter.is_keyword_candidate))
    )


def extract_own_words(text: str | None) -> str:
    return clean_comment(text)[:_MAX_COMMENT_CHARACTERS]


def extract_parent_words(text: str | None, parent_text: str | None) -> str:
    """Return the own words of the parent or, if it has none, what `text` quotes after `//@`."""
    return (parent_text and extract_own_words(parent_text)) or clean_quotation(text or "")[:_MAX_COMMENT_CHARACTERS]


def segment_comment(own_words: str, segmenter: Segmenter, parent: str = "") -> Comment:
    return Comment(own_words, tuple(segmenter.segment_text(own_words)), parent)


def analyse_comment(text: str | None, segmenter: Segmenter, parent_text: str | None = None) -> Comment:
    return segment_comment(extract_own_words(text), segmenter, extract_parent_words(text, parent_text))
