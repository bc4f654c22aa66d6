"""Why an input row could not be used. These codes are stored in `rejects.reason`."""

MALFORMED = "malformed_row"
BAD_ENCODING = "bad_encoding"
MISSING_ID = "missing_id"
INEXACT_ID = "inexact_id"
MISSING_TEXT = "missing_text"
TOO_LONG = "too_long"
FUTURE_TIME = "future_time"
AMBIGUOUS_ARTICLE = "ambiguous_article"
BAD_DELETED = "bad_deleted_marker"
BAD_LABEL = "bad_label"

# These can hide or garble other rows, so one occurrence refuses the whole input and none is ever stored.
UNCLOSED_QUOTE = "unclosed_quote"
SECOND_HEADER = "second_header"
UNQUOTED_LINE_BREAK = "unquoted_line_break"
MERGED_RECORDS = "merged_records"
