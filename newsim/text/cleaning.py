"""Reduce raw text to the writer's own words. Every pattern takes linear time."""

import html
import re
import unicodedata
from functools import cache
from importlib import resources

import opencc
import regex

_HIDDEN_MARKUP = regex.compile(r"<(script|style)\b.*?(?:</\1\s*>|\Z)|<!--.*?(?:-->|\Z)", regex.I | regex.S)
_BLOCK_TAG = regex.compile(r"</?(?:p|br|div|li|tr|td|h[1-6]|section|blockquote)\b[^<>]*+>", regex.I)
_ELEMENT_NAMES = """a abbr article aside audio b big body button caption center cite code col colgroup dd del dl dt em
embed figcaption figure font footer form head header hr html i iframe img input ins label link main mark meta nav object
ol pre q s small source span strike strong sub sup svg table tbody tfoot th thead title tt u ul video wbr""".split()  # noqa: SIM905
# Angle brackets also quote titles, so a bare <name> is a tag only if HTML has that element.
_TAG = regex.compile(
    r"<[a-z][a-z0-9:]*+(?:\s[^<>=]*+=[^<>]*+|\s*+/)>|</[a-z][a-z0-9:]*+\s*+>|<!doctype[^<>]*+>"
    rf"|<(?:{'|'.join(_ELEMENT_NAMES)}|[a-z]++:[a-z]++)\s*+>",
    regex.I,
)
_BROKEN_IMAGE = regex.compile(
    r"""<img(?:\s++[\w\-]++=(?:"[^"<]*+"|'[^'<]*+'|[!-~]*+))++\s*+(?:/[)>]?)?"""
    r"""|"\s++src="[^"<]*+"(?:\s++[\w\-]++="[^"<]*+")*+\s*+/?>"""
    r"|data:[\w/+.\-]{1,40}+;base64,[a-z0-9+/=]*+",
    regex.I,
)
# Python refuses to parse a number of thousands of digits, which html.unescape would ask of it.
_OVERLONG_ENTITY = regex.compile(r"&#[0-9]{9,}+;?")
# Combining marks are removed before NFKC, which is quadratic on long sequences of them.
_INVISIBLE = regex.compile(r"[[\p{Cf}\p{M}\p{Co}\p{Cs}\p{Cc}\uff9e\uff9f\u3164\uffa0]--\s]", regex.V1)
_LINK = regex.compile(r"(?:https?:|www\.)[a-z0-9/._~%?&=#:+\-]*+")
_BRACKETED = regex.compile(r"\[(?P<name>[^\[\]]{1,19}+)\](?P<repeats>(?:\[(?P=name)\])*+)")
# One character, a sticker pack's prefix, a numbered face, or a BBCode tag.
_EMOTICON_CODE = regex.compile(
    r"\p{Han}|(?:ali|bed|酷库熊|哎呦熊|冰雪奇缘|bm|bobo|bofu|cai|cc|din|gst|km|lb|lt|lxhx|moc|ppb|toto|xb|xkl|xyj|[cgj])"
    r"\p{Han}++[a-z0-9]*+"
    r"|(?:tv_|f:|em_?)\w++|/?(?:[biu]|cp|img|url|quote|size|color)(?:=\S*+)?"
)
_EMOJI = regex.compile(r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}]")
_QUOTE_START = regex.compile(r"// ?(?=@)")
_REPLY_PREFIX = regex.compile(r"^\s*+回复\s?@[^:\s]{1,30}+\s?:")
_MENTION = regex.compile(r"(?<![a-z0-9])@(?P<name>[\w\-·]++)(?P<separator>:|(?=[\s@])|)")
_LATIN_PREFIX = regex.compile(r"^[a-z0-9_\-]{3,30}+")
_HAN = regex.compile(r"\p{Han}")
_SENTENCE_MARKER = regex.compile(r"[了吗呢吧啊呀是不太很就都也得没还真好]")
_REPOST_MARKER = regex.compile(r"(?:转发|快转)微博|^\W*+(?:repost|转发|转|分享图片|图片评论)\W*+$")
_REPEATS = regex.compile(r"(\D)\1{3,}+")
_FOUR_EQUAL_CHARACTERS = re.compile(r"(.)\1\1\1", re.S)
_SPACES = regex.compile(r"\s++")
_WORD_CHARACTER = regex.compile(r"[\p{L}\p{N}]")


@cache
def _get_script_converter() -> opencc.OpenCC:
    return opencc.OpenCC("t2s")


@cache
def _load_emoticon_names() -> frozenset[str]:
    return frozenset(resources.files(__package__).joinpath("emoticons.txt").read_text("utf-8").split())


def has_words(text: str) -> bool:
    return _WORD_CHARACTER.search(text) is not None


def _collapse_spaces(text: str) -> str:
    # The only printable whitespace is the space itself.
    return text if text.isprintable() and "  " not in text else _SPACES.sub(" ", text)


def _replace_emoticon(match: regex.Match[str]) -> str:
    """Brackets also hold real words, so only a known or repeated name is an emoticon."""
    is_emoticon = match["repeats"] or match["name"] in _load_emoticon_names() or _EMOTICON_CODE.fullmatch(match["name"])
    return " " if is_emoticon else match[0]


def _replace_mention(match: regex.Match[str]) -> str:
    """Nothing marks the end of a name, so text that is too long for one, or reads as a sentence, is kept."""
    name = match["name"]
    if match["separator"]:
        max_han_count = 15
    else:
        # A mention that follows another is part of a list of names.
        follows_mention = "@" in match.string[max(0, match.start() - 16) : match.start()]
        is_separated = follows_mention or match.string[match.end() : match.end() + 1] in (" ", "@")
        max_han_count = (10 if is_separated else 7) - 3 * bool(_SENTENCE_MARKER.search(name))
    if len(name) <= 30 and len(_HAN.findall(name)) <= max_han_count:
        return " "
    return f" {_LATIN_PREFIX.sub('', name)}{match['separator']}"


class TextCleaner:
    """The cleaning steps. A migration overrides the three `remove_*` methods to compare with stored results."""

    def remove_tags(self, text: str) -> str:
        return _BROKEN_IMAGE.sub(" ", _TAG.sub("", text))

    def remove_emoticons(self, text: str) -> str:
        return _BRACKETED.sub(_replace_emoticon, text)

    def remove_mentions(self, text: str) -> str:
        return _MENTION.sub(_replace_mention, text)

    def normalize(self, text: str) -> str:
        """Convert to plain, lower-case, half-width, Simplified text."""
        if "<" in text or ";base64," in text or 'src="' in text:
            text = self.remove_tags(_BLOCK_TAG.sub(" ", _HIDDEN_MARKUP.sub(" ", text)))
        if "&" in text:
            text = html.unescape(_OVERLONG_ENTITY.sub(" ", text))
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).lower()
        return str(_get_script_converter().convert(_collapse_spaces(text)))

    def _remove_decoration(self, text: str) -> str:
        # Most texts match few patterns, and a substring test costs a tenth of a search.
        if "http" in text or "www." in text:
            text = _LINK.sub(" ", text)
        if "[" in text:
            text = self.remove_emoticons(text)
        text = _EMOJI.sub(" ", text).replace("#", " ")
        if _FOUR_EQUAL_CHARACTERS.search(text):
            text = _REPEATS.sub(r"\1\1\1", text)
        return _collapse_spaces(text).strip()

    def _extract_words(self, normalized: str) -> str:
        if "@" in normalized:
            normalized = self.remove_mentions(_REPLY_PREFIX.sub("", normalized))
        words = self._remove_decoration(normalized)
        if "转" in words or "图片" in words or "repost" in words:
            words = _REPOST_MARKER.sub("", words).strip()
        return words if has_words(words) else ""

    def clean_article(self, text: str | None) -> str:
        """Clean a title or a body. Mentions stay, because there they name the people in the story."""
        return self._remove_decoration(self.normalize(text or "").replace("@", " "))

    def clean_comment(self, text: str | None) -> str:
        """Return the commenter's own words, or "" when there is nothing to score."""
        text = self.normalize(text or "")
        return self._extract_words(_QUOTE_START.split(text, maxsplit=1)[0] if "//" in text else text)

    def clean_quotation(self, text: str) -> str:
        """Return the words of the first comment with any that `text` quotes after `//@`, or ""."""
        if "@" not in text and "＠" not in text:
            return ""
        return next(filter(None, map(self._extract_words, _QUOTE_START.split(self.normalize(text))[1:])), "")


_CLEANER = TextCleaner()
normalize, clean_article = _CLEANER.normalize, _CLEANER.clean_article
clean_comment, clean_quotation = _CLEANER.clean_comment, _CLEANER.clean_quotation
