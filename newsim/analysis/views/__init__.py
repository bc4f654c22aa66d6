"""The predefined views, in SQL that DuckDB and Spark both read. A file's number orders it after the views it uses."""

from importlib import resources


def load_view_queries() -> dict[str, str]:
    files = sorted(
        (file for file in resources.files(__package__).iterdir() if file.name.endswith(".sql")),
        key=lambda file: file.name,
    )
    return {file.name.partition("_")[2].removesuffix(".sql"): file.read_text("utf-8") for file in files}
