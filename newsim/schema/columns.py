"""The columns of articles, comments and labels, and their aliases."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from newsim.errors import InputError

MAX_CHARACTERS = {"id": 512, "title": 10_000, "body": 1_000_000, "text": 1_000_000}
# Columns by which a comment without an article_id names its article.
ARTICLE_REFERENCES = ("article_url", "article_title")
# Values of parent_id that mark a top-level comment.
NO_PARENT_VALUES = ("0", "-1")

_ARTICLE_ID = "article_id news_id post_id doc_id 新闻id 文章id 新闻编号 文章编号 稿件id 帖子id"
_ARTICLE_TITLE = "title article_title headline 标题 新闻标题 文章标题 news_title post_title 帖子标题"
_ARTICLE_URL = (
    "article_url news_url post_url article_link news_link 新闻链接 文章链接 帖子链接 新闻网址 文章网址 新闻url 文章url "
    "url link 链接 网址 原文链接 page_url source_url"
)
_TEXT = "text comment comment_text comment_content 评论内容 评论 评论文本 评论正文 留言内容"
_PARENT_ID = (
    "parent_id parent_comment_id reply_to_id reply_to_comment_id in_reply_to_id 父评论id 父级评论id 上级评论id "
    "父评论编号 被回复评论id 回复评论id 父级id 父id reply_to in_reply_to parent pid"
)
_CREATED_AT = "created_at create_time comment_time 评论时间 创建时间 留言时间 发表时间 发布时间 time 时间"
_CHANNEL = "channel category 频道 栏目 分类"
_VERSION_COLUMNS = {
    "updated_at": "updated_at update_time modified_at 更新时间 修改时间",
    "deleted": "deleted is_deleted 是否删除 已删除 删除标记",
}


@dataclass(frozen=True)
class RecordType:
    """One kind of input.

    `aliases` lists each column's names in order of preference. A source needs one column of each group in `required`.
    """

    input_name: str
    key: str
    aliases: Mapping[str, str]
    required: tuple[tuple[str, ...], ...]


ARTICLES = RecordType(
    "articles",
    "article_id",
    {
        "article_id": f"{_ARTICLE_ID} id 编号",
        "title": _ARTICLE_TITLE,
        "body": "body article_body article_content 正文 新闻正文 文章正文 新闻内容 文章内容 content text 内容",
        "url": _ARTICLE_URL,
        "published_at": "published_at publish_time pub_time 发布时间 发表时间",
        "channel": _CHANNEL,
        **_VERSION_COLUMNS,
    },
    (("article_id", "url", "title"), ("title", "body")),
)
COMMENTS = RecordType(
    "comments",
    "comment_id",
    {
        "comment_id": "comment_id 评论id 评论编号 留言id id 编号 reply_id 回复id",
        "article_id": _ARTICLE_ID,
        "article_url": _ARTICLE_URL,
        "article_title": _ARTICLE_TITLE,
        "parent_id": _PARENT_ID,
        "text": f"{_TEXT} content 内容 reply_content reply_text 回复内容",
        "created_at": f"{_CREATED_AT} reply_time 回复时间",
        "author_id": "author_id user_id uid 用户id 作者id 评论者id author user 用户 用户名 评论者 作者",
        "channel": _CHANNEL,
        **_VERSION_COLUMNS,
    },
    (("article_id", *ARTICLE_REFERENCES), ("text",)),
)
LABELS = RecordType(
    "labels",
    "article_id",
    {
        "article_id": f"{_ARTICLE_ID} data.article_id",
        "text": f"{_TEXT} data.text content 内容",
        "label": "label is_relevant 标签 是否相关",
        "comment_id": "comment_id 评论id data.comment_id",
        "parent_id": f"{_PARENT_ID} data.parent_id",
        "created_at": "created_at create_time comment_time 评论时间",
        "kind": "kind 类别",
        "origin": "origin data.origin",
    },
    (("article_id",), ("text",), ("label",)),
)


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Return `name` without its letter case, character width and separators."""
    return re.sub(r"[\s_.\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name)).lower()


def match_columns(
    record: RecordType, source_columns: Sequence[str], column_mapping: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return the `source_columns` that fill each column: several, if their normalized names are equal.

    `column_mapping` is the user's own, and takes precedence over the aliases. An empty name disables a column.
    """
    spellings: dict[str, list[str]] = {}
    for name in source_columns:
        if key := normalize_column_name(name):
            spellings.setdefault(key, []).append(name)
    # MongoDB and Elasticsearch add an `_id` beside the site's own `id`.
    spellings = {key: [name for name in names if name[0] != "_"] or names for key, names in spellings.items()}
    mapped_keys = {column: normalize_column_name(name) for column, name in column_mapping.items()}
    matched = {column: spellings[key] for column, key in mapped_keys.items() if key in spellings}
    matched |= {column: [name] for column, name in column_mapping.items() if name[:1] == "_" and name in source_columns}
    # A kept column is a copy, so its source column may also fill one of the record's own.
    reserved_keys = {key for column, key in mapped_keys.items() if column in record.aliases}
    for column, aliases in record.aliases.items():
        keys = [
            key for key in map(normalize_column_name, aliases.split()) if key in spellings and key not in reserved_keys
        ]
        if keys and column not in column_mapping:
            matched[column] = spellings[keys[0]]
    return matched


def find_missing_columns(
    record: RecordType, source_columns: Sequence[str], column_mapping: Mapping[str, str]
) -> list[str]:
    """Describe the required or explicitly mapped columns that `source_columns` lack. Kept columns are optional."""
    matched = match_columns(record, source_columns, column_mapping)
    is_deletions_only = (
        {record.key, "deleted"} <= matched.keys()
        and set(source_columns) == {name for names in matched.values() for name in names}
        and not matched.keys() & {"title", "body", "text"}
    )
    if is_deletions_only:
        return []
    unmatched = [
        f"{name} (for {column})" if name != column else name
        for column, name in column_mapping.items()
        if name and column in record.aliases and column not in matched
    ]
    return unmatched or [group[0] for group in record.required if not matched.keys() & set(group)]


def build_missing_column_error(
    record: RecordType, source_name: str, missing_columns: Sequence[str], source_columns: Sequence[str]
) -> InputError:
    listed = ", ".join(name.strip()[:40] for name in source_columns[:40])
    return InputError(
        f"{source_name} has no column {' and no '.join(missing_columns)}{f' (found: {listed})' if listed else ''}; "
        f"rename it, or map it as input.{record.input_name}.columns.<column>=<your name>"
    )
