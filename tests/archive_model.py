"""The documented rules of an output, applied one row at a time in plain Python."""

COMMENT_COLUMNS = ("article_id", "text", "created_at", "updated_at", "author_id", "parent_id", "likes")
ARTICLE_COLUMNS = ("title", "body", "updated_at")


class RecordStore:
    """The current rows of one table. Times are strings that sort chronologically."""

    def __init__(self, column_names):
        self.column_names, self.rows, self.tombstones = column_names, {}, {}

    def apply_row(self, key, row):
        stored, is_deletion = self.rows.get(key), row.get("deleted", False)
        previous_time = stored["updated_at"] if stored else self.tombstones.get(key)
        time = row.get("updated_at", previous_time) or (previous_time if is_deletion else None)
        if previous_time and (time or "") < previous_time:
            return
        if is_deletion:
            self.rows.pop(key, None)
            self.tombstones[key] = time
        elif stored or not previous_time or time > previous_time:
            values = {name: row.get(name, (stored or {}).get(name)) for name in self.column_names}
            self.rows[key] = values | {"updated_at": time}


class ArchiveModel:
    def __init__(self):
        self.articles, self.comments = RecordStore(ARTICLE_COLUMNS), RecordStore(COMMENT_COLUMNS)
        self.erased = {"comment_id": set(), "author_id": set(), "article_id": set()}
        self.overrides = {}  # by comment_id and text
        self.has_scoped_ids = False
        self._erased_unscoped_ids = set()

    def get_stored_id(self, article_id, comment_id):
        return f"{article_id}:{comment_id}" if self.has_scoped_ids and comment_id else comment_id

    def apply_articles(self, rows):
        for row in rows:
            if row["article_id"] not in self.erased["article_id"]:
                self.articles.apply_row(row["article_id"], row)

    def apply_comments(self, rows, is_replay=False):
        """A replay changes nothing, except that it erases a comment which an old version shows to be erased."""
        for row in rows:
            if not (row.get("text") or row.get("deleted")):
                continue  # rejected
            ids = row.keys() & {"comment_id", "parent_id"}
            row = row | {name: self.get_stored_id(row["article_id"], row[name]) for name in ids}
            if self._is_erased(row):
                self._erase_comment(row["comment_id"])
            elif not is_replay:
                self.comments.apply_row(row["comment_id"], row)

    def _is_erased(self, row):
        return any(row.get(kind) in ids for kind, ids in self.erased.items())

    def _erase_comment(self, comment_id):
        self.erased["comment_id"].add(comment_id)
        self.comments.rows.pop(comment_id, None)

    def erase(self, comment_id, author_id, article_id):
        for kind, value in zip(self.erased, (comment_id, author_id, article_id), strict=True):
            self.erased[kind].add(value)
        self.articles.rows.pop(article_id, None)
        for key, row in list(self.comments.rows.items()):
            if self._is_erased(row | {"comment_id": key}):
                self._erase_comment(key)

    def override(self, comment_id, decision):
        self.overrides[comment_id, self.comments.rows[comment_id]["text"]] = decision

    def scope_ids(self, get_article_id):
        """`get_article_id` gives the article of an unscoped comment_id."""
        self.has_scoped_ids, self._erased_unscoped_ids = True, self.erased["comment_id"]

        def scope(comment_id):
            return self.get_stored_id(get_article_id(comment_id), comment_id)

        self.comments.rows = {
            scope(key): row | {"parent_id": self.get_stored_id(row["article_id"], row["parent_id"])}
            for key, row in self.comments.rows.items()
        }
        self.comments.tombstones = {scope(key): time for key, time in self.comments.tombstones.items()}
        self.erased["comment_id"] = set(map(scope, self.erased["comment_id"]))
        self.overrides = {(scope(key), text): decision for (key, text), decision in self.overrides.items()}

    def normalize_row(self, row):
        """Select the columns to compare. Whether the id of an erased parent is cleared yet depends on timing."""
        values = {name: row[name] for name in (*COMMENT_COLUMNS, "override")}
        parent_id = row["parent_id"] or ""
        is_erased = parent_id in self.erased["comment_id"] or parent_id.partition(":")[2] in self._erased_unscoped_ids
        return values | ({"parent_id": None} if is_erased else {})

    def get_expected_comments(self):
        return {
            key: self.normalize_row(row | {"override": self.overrides.get((key, row["text"]))})
            for key, row in self.comments.rows.items()
        }
