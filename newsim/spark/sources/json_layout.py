"""Choosing which lists of a JSON source hold its records, from the keys that occur at each path."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from newsim.errors import InputError
from newsim.schema.columns import (
    ARTICLE_REFERENCES,
    ARTICLES,
    COMMENTS,
    build_missing_column_error,
    match_columns,
    normalize_column_name,
)
from newsim.spark.sources.frames import GENERIC_ID_NAMES, GENERIC_TEXT_NAMES, SourceSpec
from newsim.spark.sources.json_objects import ITEM_FIELD, ListPath

_ROOT_NAME = "$"
_ARTICLE_COLUMNS = ("article_id", *ARTICLE_REFERENCES)
# Patterns of normalized list names.
_COMMENT_LIST = (
    r".*(comments?|cmts?|(?<!p)reviews?|评论|留言|跟帖|跟贴|评价)(list|s|texts|contents|data|items|列表|区)?"
    r"|discussions?"
)
_REPLY_LIST = (
    r".*(repl(y|ies)|child(ren|s)?|responses|answers|回复|回帖|楼中楼)(list|列表)?|(sub|child|子).*(comments?|评论).*"
)
_OTHER_LIST = (
    r"(quot|related|引用).*|(标签|关键词|图片|段落)(列表)?"
    r"|(parent|ancestor|(hash)?tag|keyword|image|img|pic|picture|paragraph)s?(list)?"
)
_RESULT_LIST = r"data|list|items|records|results?|rows|content|hits|edges|nodes|articles|news"


@dataclass
class ExtractionPlan:
    """How objects become flat records.

    `renames` maps each record path's keys to output names. `inherited` gives, for each record path, the output
    names that an enclosing object fills, with that object's path and key. `id_keys` are the comments' own ids.
    """

    renames: dict[ListPath, dict[str, str]] = field(default_factory=dict)
    inherited: dict[ListPath, list[tuple[str, ListPath, str]]] = field(default_factory=dict)
    id_keys: dict[ListPath, list[str]] = field(default_factory=dict)
    parent_name: str | None = None
    is_root_article: bool = False

    @property
    def output_names(self) -> list[str]:
        names = [name for renames in self.renames.values() for name in renames.values()]
        names += [name for sources in self.inherited.values() for name, _, _ in sources]
        return list(dict.fromkeys([*names, *filter(None, [self.parent_name])]))


def format_path(path: ListPath) -> str:
    return ".".join(path) or _ROOT_NAME


def _is_named(path: ListPath, *patterns: str) -> bool:
    """Whether the name of the last list in `path` matches one of `patterns`. `comments.items` is named `comments`."""
    segments = [normalize_column_name(segment) for segment in path[-1].split(".")] if path else []
    while segments and not re.fullmatch("|".join(patterns), segments[-1]):
        if not re.fullmatch(_RESULT_LIST, segments.pop()):
            return False
    return bool(segments)


def is_comment_list(name: str) -> bool:
    return _is_named((name,), _COMMENT_LIST, _REPLY_LIST)


class _Planner:
    def __init__(
        self, layout: Mapping[ListPath, Sequence[str]], spec: SourceSpec, source_name: str, implied: Sequence[str]
    ) -> None:
        self._layout, self._spec, self._source_name, self._implied = layout, spec, source_name, implied
        self._content_columns = {"title", "body"} if spec.record is ARTICLES else {"text"}
        self._keys: dict[ListPath, dict[str, str]] = {}  # by path and column name
        self._matches: dict[ListPath, dict[str, list[str]]] = {}
        for path in sorted(layout, key=len):
            self._keys[path] = self._name_keys(path)
            self._matches[path] = spec.match_columns(list(self._keys[path]))

    def _name_keys(self, path: ListPath) -> dict[str, str]:
        """Name each key, without the prefix of a wrapper such as `_source` or `node` that holds the content."""
        keys = {key: key for key in self._layout[path] if key != ITEM_FIELD}
        if not keys and self._layout[path] and self._spec.record is COMMENTS and self._is_list_of_texts(path):
            return {self._spec.column_mapping.get("text", "text"): ITEM_FIELD}
        matched = self._spec.match_columns(list(keys))
        if self._content_columns & matched.keys():
            return keys
        anchors = self._content_columns | (
            set() if matched.keys() & set(_ARTICLE_COLUMNS) else {"article_id", "article_title"}
        )
        options = []
        for prefix in {key.rpartition(".")[0] + "." for key in keys if "." in key}:
            names = {
                key
                if key in self._spec.column_mapping.values() or key.removeprefix(prefix) in keys
                else key.removeprefix(prefix): key
                for key in keys
            }
            if anchors & self._spec.match_columns(list(names)).keys():
                options.append(names)
        return options[0] if len(options) == 1 else keys

    def _is_list_of_texts(self, path: ListPath) -> bool:
        """Whether each string of the list at `path` is a comment, and not a tag or a paragraph of one text."""
        if format_path(path) in (self._spec.settings.records or ()) or _is_named(path, _COMMENT_LIST, _REPLY_LIST):
            return True
        holder = self._matches.get(path[:-1], {}) if path else {}
        is_text = (
            bool(path) and holder.get("text") == [path[-1]] and not self._has_name(holder, "text", GENERIC_TEXT_NAMES)
        )
        return is_text and (
            "comment_id" not in holder or ("article_title" in holder and not self._has_specific_id(holder))
        )

    @staticmethod
    def _has_name(matched: Mapping[str, list[str]], column: str, names: Sequence[str]) -> bool:
        return column in matched and normalize_column_name(matched[column][0]) in names

    def _has_specific_id(self, matched: Mapping[str, list[str]]) -> bool:
        return "comment_id" in matched and not self._has_name(matched, "comment_id", GENERIC_ID_NAMES)

    def _list_children(self, path: ListPath) -> list[ListPath]:
        return [child for child in self._layout if child and child[:-1] == path]

    def _has_content(self, path: ListPath) -> bool:
        is_complete = not self._spec.find_missing_columns([*self._keys[path], *self._implied])
        return is_complete or (self._spec.record is COMMENTS and "text" in self._matches[path])

    def _build_ambiguity_error(self, paths: Sequence[ListPath], allows_all: bool = True) -> InputError:
        setting, names = self._spec.format_setting_name("records"), [format_path(path)[:80] for path in paths[:8]]
        choices = [f"{setting}={name}" for name in names]
        if allows_all and len(names) > 1:
            choices.append(f"{setting}={json.dumps(names, ensure_ascii=False)} to read them all")
        return InputError(
            f"cannot tell which list of {self._source_name} holds the {self._spec.record.input_name}; "
            f"set {', or '.join(choices)}"
        )

    def _looks_like_comments(self, path: ListPath) -> bool:
        """Whether the name or the keys of a list mark it as comments, which a `text` key alone does not."""
        matched = self._matches[path]
        if _is_named(path, _COMMENT_LIST, _REPLY_LIST) or ITEM_FIELD in self._keys[path].values():
            return self._has_content(path) or not self._layout[path]
        has_identity = bool(matched.keys() & {"comment_id", "author_id", "created_at"})
        is_other = _is_named(path, _OTHER_LIST) or ("article_title" in matched and not self._has_specific_id(matched))
        return (
            self._has_content(path)
            and not is_other
            and (has_identity or not self._has_name(matched, "text", GENERIC_TEXT_NAMES))
        )

    def _holds_comments(self, path: ListPath, is_under_article: bool) -> bool:
        """Whether the objects at `path`, which have a text, are articles or wrappers and not comments themselves."""
        matched = self._matches[path]
        lists = [child for child in self._list_children(path) if self._looks_like_comments(child)]
        if any(matched.get("text") == [child[-1]] for child in lists):
            return True
        if self._has_specific_id(matched) or not self._has_name(
            matched, "text", (*GENERIC_TEXT_NAMES, "评论", "comment")
        ):
            return False
        if "article_title" in matched and any("article_title" not in self._matches[child] for child in lists):
            return True
        if is_under_article or not lists or all(_is_named(child, _REPLY_LIST) for child in lists):
            return False
        if not matched.keys() & set(_ARTICLE_COLUMNS) and not self._spec.match_columns(self._implied).get("article_id"):
            return True
        named_lists = [child for child in lists if _is_named(child, _COMMENT_LIST)]
        if named_lists and "comment_id" in matched:
            raise self._build_ambiguity_error([path, *named_lists], allows_all=False)
        return bool(named_lists)

    def _check_unnamed_texts(self, path: ListPath) -> None:
        """Refuse objects that look like articles and hold a list of strings that may be their comments."""
        matched = self._matches[path]
        is_article = "article_title" in matched and "author_id" not in matched and not self._has_specific_id(matched)
        if is_article and ("text" not in matched or self._has_name(matched, "text", GENERIC_TEXT_NAMES)):
            lists = [
                child
                for child in self._list_children(path)
                if list(self._layout[child]) == [ITEM_FIELD]
                and not _is_named(child, _OTHER_LIST)
                and not match_columns(ARTICLES, child[-1:], {})
            ]
            if lists:
                raise self._build_ambiguity_error([*lists, *[path] * ("text" in matched)], allows_all=False)

    def _find_comment_paths(self, path: ListPath, is_under_article: bool = False) -> list[ListPath]:
        if self._has_content(path) and not self._holds_comments(path, is_under_article):
            self._check_unnamed_texts(path)
            return [path]
        is_under_article |= self._has_content(path) or "article_id" in self._matches[path]
        children = [child for child in self._list_children(path) if not _is_named(child, _OTHER_LIST)]
        paths = [found for child in children for found in self._find_comment_paths(child, is_under_article)]
        if not paths and not any(map(self._looks_like_comments, children)):
            self._check_unnamed_texts(path)
        return paths

    def _find_record_paths(self, path: ListPath) -> list[ListPath]:
        """Find the outermost articles or labels. A wrapper may have a title too, but it has no body."""
        children = [child for child in self._list_children(path) if not _is_named(child, _OTHER_LIST)]
        paths = [found for child in children for found in self._find_record_paths(child)]
        has_inner_articles = any({"title", "body"} <= self._matches[found].keys() for found in paths)
        return (
            [path] if self._has_content(path) and ("body" in self._matches[path] or not has_inner_articles) else paths
        )

    def _select_paths(self) -> list[ListPath]:
        if self._spec.settings.records:
            return [
                path for path in self._layout if format_path(path) in self._spec.settings.records and self._keys[path]
            ]
        if self._spec.record is COMMENTS:
            paths = self._find_comment_paths(())
            preferred = [path for path in paths if self._looks_like_comments(path)]
            preferred += [
                path
                for path in paths
                if path not in preferred
                and any(self._matches[path] == self._matches[other] for other in preferred)
                and ITEM_FIELD not in self._layout[preferred[0]]
            ]
        else:
            paths = self._find_record_paths(())
            preferred = [
                path for path in paths if "title" in self._matches[path] and not _is_named(path, _COMMENT_LIST)
            ]
        if len(paths := preferred or paths) > 1:
            raise self._build_ambiguity_error(paths)
        return paths

    def _find_reply_paths(self, path: ListPath) -> list[ListPath]:
        paths = []
        for child in self._list_children(path):
            shared = {
                column for column, names in self._matches[child].items() if self._matches[path].get(column) == names
            }
            is_named = _is_named(child, _COMMENT_LIST, _REPLY_LIST)
            is_alike = "text" in shared and len(shared) > 1 and not _is_named(child, _OTHER_LIST)
            if self._has_content(child) and (is_named or is_alike):
                paths += [child, *self._find_reply_paths(child)]
            elif (
                is_comment_list(child[-1].rpartition(".")[2])
                and len(self._keys[child]) > 1
                and not self._spec.settings.records
            ):
                raise InputError(
                    f"the list {format_path(child)} of {self._source_name} seems to hold replies, but has no text "
                    f"column; rename its keys, or set {self._spec.format_setting_name('records')}={format_path(path)} "
                    "to read the comments without it"
                )
        return paths

    def _find_article_keys(self, path: ListPath, child: ListPath, is_comment: bool) -> dict[str, list[str]]:
        """Return the names by which the objects at `path` identify the article of the comments under `child`."""
        names = {column: self._matches[path][column] for column in _ARTICLE_COLUMNS if column in self._matches[path]}
        as_article = match_columns(ARTICLES, list(self._keys[path]), {})
        is_article = not is_comment and (as_article.keys() & {"title", "body"} or _is_named(child, _COMMENT_LIST))
        if is_article and "article_id" in as_article and "article_id" not in self._spec.column_mapping:
            return {"article_id": as_article["article_id"]} | names
        return names

    def _check_is_empty(self) -> None:
        """Accept a source without records only if the list that would hold them is there and empty."""
        empty_paths = [path for path, keys in self._layout.items() if not keys and path]
        has_other_records = any(keys for path, keys in self._layout.items() if path)
        if not any(self._layout.values()) or any(
            format_path(path) in (self._spec.settings.records or ())
            or (self._spec.record is COMMENTS and _is_named(path, _COMMENT_LIST))
            or (_is_named(path, _RESULT_LIST) and not has_other_records)
            for path in empty_paths
        ):
            return
        if self._spec.settings.records:
            raise InputError(
                f"{self._source_name} has no list of records at {self._spec.format_setting_name('records')} "
                f"(found: {', '.join(format_path(path)[:80] for path in list(self._layout)[:20])})"
            )
        closest = max(self._layout, key=lambda path: (len(self._matches[path]), len(self._keys[path])))
        names = list(self._keys[closest])
        if not names:
            raise InputError(
                f"the records of {self._source_name} have no keys; "
                f"if they are arrays, list their columns in {self._spec.format_setting_name('header')}"
            )
        missing_columns = self._spec.find_missing_columns([*names, *self._implied]) or ["text"]
        raise build_missing_column_error(self._spec.record, self._source_name, missing_columns, names)

    def build_plan(self) -> ExtractionPlan:
        paths = self._select_paths()
        plan = ExtractionPlan()
        if not paths:
            self._check_is_empty()
            return plan
        is_comments = self._spec.record is COMMENTS
        reply_paths = [reply for path in paths for reply in self._find_reply_paths(path)] if is_comments else []
        paths = list(dict.fromkeys([*paths, *reply_paths]))
        # Every path's columns take the names that they have in the first path that has them.
        output_names = {column: name for column, name in self._spec.column_mapping.items() if name}
        for path in reversed(paths):
            output_names |= {column: names[0] for column, names in self._matches[path].items()}
        for path in paths:
            keys = self._keys[path]
            plan.renames[path] = {key: name for name, key in keys.items()}
            if path != paths[0]:
                plan.renames[path] = {
                    keys[names[0]]: output_names[column] for column, names in self._matches[path].items()
                }
            if self._spec.record is ARTICLES and "body" not in self._matches[path]:
                list_names = [child[-1] for child in self._list_children(path)]
                plan.renames[path] |= {name: name for name in self._spec.match_columns(list_names).get("body", [])}
            if is_comments:
                plan.id_keys[path] = [keys[name] for name in self._matches[path].get("comment_id", [])]
                plan.inherited[path] = self._find_inherited_keys(path, paths, output_names)
        if reply_paths:
            plan.parent_name = output_names.get("parent_id", "parent_id")
        plan.is_root_article = is_comments and bool(
            match_columns(ARTICLES, list(self._keys[()]), {}).keys() & {"title", "body"}
        )
        return plan

    def _find_inherited_keys(
        self, path: ListPath, record_paths: Sequence[ListPath], output_names: Mapping[str, str]
    ) -> list[tuple[str, ListPath, str]]:
        """Find the nearest enclosing object that names the article. Replies also inherit from the comments between."""
        inherited = []
        for depth in reversed(range(len(path))):
            holder = path[:depth]
            article_keys = self._find_article_keys(holder, path[: depth + 1], holder in record_paths)
            inherited += [
                (output_names.get(column, column), holder, self._keys[holder][names[0]])
                for column, names in article_keys.items()
            ]
            if article_keys and holder not in record_paths:
                break
        return inherited


def plan_extraction(
    layout: Mapping[ListPath, Sequence[str]], spec: SourceSpec, source_name: str, partition_keys: Sequence[str] = ()
) -> ExtractionPlan:
    """Choose the record paths in `layout`, which has the keys of each path, or raise InputError if that is unclear."""
    return _Planner({(): [], **layout}, spec, source_name, partition_keys).build_plan()
