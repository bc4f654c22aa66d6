"""A cache in front of a BERT tokenizer, whose cost per character is otherwise the largest of the text stage."""

import re
from functools import lru_cache
from itertools import chain

from tokenizers import Tokenizer, normalizers, pre_tokenizers

_HAN = re.compile("[\u4e00-\u9fff]")
_PIECE = re.compile("[\u4e00-\u9fff]|[^\u4e00-\u9fff]+")
# Texts with such a piece bypass the cache, which bounds its memory.
_LONG_PIECE = re.compile("(?<![^\u4e00-\u9fff])[^\u4e00-\u9fff]{100}")
_CACHE_SIZE = 2**15


def _is_split_at_han_characters(tokenizer: Tokenizer) -> bool:
    return (
        isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        and tokenizer.normalizer.handle_chinese_chars
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and not any(_HAN.search(token.content) for token in tokenizer.get_added_tokens_decoder().values())
    )


class CachedTokenizer:
    """BERT tokenises each Han character, and the text between two of them, independently of its surroundings."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._is_cacheable = tokenizer, _is_split_at_han_characters(tokenizer)
        self._encode_cached = lru_cache(_CACHE_SIZE)(self._encode_uncached)

    def _encode_uncached(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def encode_text(self, text: str) -> list[int]:
        if self._is_cacheable and not _LONG_PIECE.search(text):
            return list(chain.from_iterable(map(self._encode_cached, _PIECE.findall(text))))
        return self._encode_uncached(text)
