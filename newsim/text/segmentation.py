"""jieba, with a model's own dictionary and stop words."""

import heapq
import io
import math
import re
import warnings
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import resources
from itertools import filterfalse

from newsim.text.cleaning import normalize

# The length limit bounds the length of a word, and stored models were trained with it.
_PIECE = re.compile(r"\w{1,100}")
# Nouns, names of people, places and organisations, verbs, idioms and abbreviations.
_KEYWORD_TAGS = ("n", "v", "an", "i", "j", "l")


@dataclass(frozen=True)
class Lexicon:
    """`dictionary` holds lines in jieba's format: a word, then an optional frequency and tag."""

    dictionary: tuple[str, ...]
    stop_words: tuple[str, ...]

    @classmethod
    def from_user_word_lists(cls, dictionary: str = "", stop_words: str = "") -> "Lexicon":
        """Parse a user's dictionary and stop-word files, normalised in the same way as the input text."""
        built_in = resources.files(__package__).joinpath("stop_words.txt").read_text("utf-8")
        entries = (normalize(line).strip() for line in dictionary.splitlines())
        return cls(tuple(filter(None, entries)), tuple(sorted({*built_in.split(), *normalize(stop_words).split()})))


class Segmenter:
    """Splits cleaned text into words."""

    def __init__(self, lexicon: Lexicon) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # jieba warns about its own regular expressions
            import jieba
        from newsim.text.segmentation_kernel import CompiledSegmenter  # numba is slow to import

        self.lexicon = lexicon
        self._stop_words = frozenset((*lexicon.stop_words, "_"))
        self._user_words = {line.split()[0] for line in lexicon.dictionary}
        self._jieba = jieba.Tokenizer()
        # jieba's own start-up would trust a cache file that all users of the machine share.
        self._jieba.FREQ, self._jieba.total = self._jieba.gen_pfdict(self._jieba.get_dict_file())
        self._jieba.initialized = True
        self._jieba.load_userdict(io.StringIO("\n".join(lexicon.dictionary)))
        frequencies = self._jieba.FREQ
        entries = filter(None, map(jieba.re_userdict.match, lexicon.dictionary))
        # jieba splits a word that a user's dictionary gives the frequency 0.
        forbidden_words = [entry[1] for entry in entries if entry[2] and frequencies.get(entry[1]) == 0]
        self._compiled = CompiledSegmenter(frequencies, self._jieba.total, forbidden_words)
        self._log_total = math.log(self._jieba.total)

    def segment_text(self, text: str) -> list[str]:
        """Return the words of `text` in order, without punctuation and stop words."""
        pieces = " ".join([piece for piece in _PIECE.findall(text) if piece.strip("_")])
        return list(filterfalse(self._stop_words.__contains__, self._compiled.split_words(pieces)))

    def compute_rarity(self, word: str) -> float:
        """Return the normalised negative log-frequency of `word` in the dictionary, from 0 to 1."""
        return 1 - math.log(self._jieba.FREQ.get(word) or 1) / self._log_total

    def get_most_frequent_words(self, count: int) -> list[str]:
        """Return the `count` most frequent dictionary words of two or more characters."""
        return heapq.nlargest(count, (word for word in self._jieba.FREQ if len(word) > 1), key=self._jieba.FREQ.get)

    def is_keyword_candidate(self, word: str) -> bool:
        """Return whether `word` may be a keyword. Words that the dictionary lacks may, since most are names."""
        return len(word) > 1 and not word.isdigit() and word not in self._function_words

    @cached_property
    def _function_words(self) -> set[str]:
        # Dictionary tags cost nothing per article; jieba's POS tagger is five times slower than segmentation.
        with self._jieba.get_dict_file() as file:
            entries = (line.split(" ") for line in file.read().decode().splitlines())
            return {word for word, _, tag in entries if not tag.startswith(_KEYWORD_TAGS)} - self._user_words


@lru_cache(maxsize=2)
def get_segmenter(lexicon: Lexicon) -> Segmenter:
    return Segmenter(lexicon)
