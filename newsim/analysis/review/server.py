"""The review page's routes and its HTTP server."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal

from flask import Flask, Response, abort, render_template, request
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from newsim.analysis.local_overrides import apply_queue_locally
from newsim.analysis.review.snapshot import QueueFilter, Snapshot
from newsim.analysis.translations import LANGUAGES, create_translator
from newsim.artifact.remote import load_artifact_from_uri
from newsim.errors import InputError, NewsimError, OutputBusyError, describe_failure
from newsim.features.featurizer import PairFeaturizer
from newsim.features.storage import load_featurizer
from newsim.schema.overrides import MAX_NOTE_CHARACTERS, OVERRIDE_BY_VERDICT, Decision, hash_text
from newsim.scoring.explanation import explain_pair

logger = logging.getLogger(__name__)

LOOPBACK_ADDRESS = "127.0.0.1"
_SAMPLE_PAGE_SIZE = 20
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",  # an erasure cannot reach a browser's cache
}


class DecisionRequest(BaseModel):
    # The hash of the text that the page showed, by comment_id.
    text_hashes: dict[str, str]
    verdict: Literal["relevant", "off_topic", "model"]
    note: str = ""
    is_sample: bool = False


class UndoRequest(BaseModel):
    decided_at: datetime


def _refuse_other_origins() -> None:
    origin, fetch_site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site", "none")
    if origin not in (None, request.host_url.rstrip("/")) or fetch_site not in ("none", "same-origin"):
        abort(403, "requests from other origins are refused; enter the page's address directly")
    # Another origin can send JSON only after a preflight request, which is refused.
    if request.method == "POST" and not request.is_json:
        abort(415, "the request must be JSON")


def _add_response_headers(response: Response) -> Response:
    response.headers.update(_RESPONSE_HEADERS)
    return response


def _handle_error(error: Exception) -> Response:
    """Flask's own handler would log a traceback, which may quote a comment."""
    if isinstance(error, HTTPException):
        status, message = error.code, error.description
    elif isinstance(error, ValidationError):
        status, message = 400, f"the request has an invalid {error.errors()[0]['loc'] or 'body'}"
    else:
        status, message = 400 if isinstance(error, NewsimError) else 500, describe_failure(error)
        if status == 500:
            logger.error(f"error: {message}")
    return Response(message, status, mimetype="text/plain")


@lru_cache(maxsize=1)
def _load_stored_featurizer(model_directory: str) -> PairFeaturizer:
    return load_featurizer(load_artifact_from_uri(model_directory))


def create_app(output_directory: str, timezone: str, language: str | None = None) -> Flask:
    """Without `language`, the page follows the browser's."""
    app = Flask(__name__, template_folder=".")
    app.config.update(TRUSTED_HOSTS=[LOOPBACK_ADDRESS, "localhost"], MAX_CONTENT_LENGTH=2**20)
    app.jinja_env.autoescape = True
    app.before_request(_refuse_other_origins)
    app.after_request(_add_response_headers)
    app.register_error_handler(Exception, _handle_error)
    latest_snapshot, lock = Snapshot(output_directory, timezone), threading.Lock()

    @contextmanager
    def lock_snapshot() -> Iterator[Snapshot]:
        """A DuckDB connection serves one thread at a time."""
        nonlocal latest_snapshot
        with lock:
            if not latest_snapshot.warehouse.is_current():
                latest_snapshot = Snapshot(output_directory, timezone)
            yield latest_snapshot

    @app.context_processor
    def select_language() -> dict[str, Any]:
        preferred = [request.args.get("language"), language, request.accept_languages.best_match(LANGUAGES), "en"]
        selected = next(name for name in preferred if name in LANGUAGES)
        return {"language": selected, "_": create_translator(selected), "max_note_length": MAX_NOTE_CHARACTERS}

    @app.get("/")
    def show_queue() -> str:
        queue_filter = QueueFilter.model_validate(request.args.to_dict())
        with lock_snapshot() as snapshot:
            snapshot.store.refresh()
            comments, total_count = snapshot.query_queue(queue_filter)
            return render_template(
                "page.html.j2",
                is_sample=False,
                comments=snapshot.attach_context(comments),
                total_count=total_count,
                queue_filter=queue_filter,
                snapshot=snapshot,
            )

    @app.get("/sample")
    def show_sample() -> str:
        with lock_snapshot() as snapshot:
            snapshot.store.refresh()
            comments = snapshot.attach_context(snapshot.sample.draw_comments(_SAMPLE_PAGE_SIZE))
            return render_template("page.html.j2", is_sample=True, comments=comments, snapshot=snapshot)

    @app.get("/estimates")
    def show_estimates() -> str:
        with lock_snapshot() as snapshot:
            snapshot.store.refresh()
            return render_template("estimates.html.j2", estimates=snapshot.sample.estimate_off_topic_rates())

    @app.get("/shared-words")
    def find_shared_words() -> dict[str, list[str]]:
        with lock_snapshot() as snapshot:
            comments = list(snapshot.store.find_comments([request.args["comment_id"]]).values())
            (comment,) = snapshot.attach_context(comments) or abort(404, "the comment has been deleted")
            model_directory = snapshot.warehouse.get_model_directory(comment["model_id"])
        texts = (comment["article"]["title"], comment["article"]["body"], comment["text"], comment["parent_text"])
        explanation = explain_pair(_load_stored_featurizer(model_directory), *(text or "" for text in texts))
        return {"article": explanation.shared_words, "parent": explanation.context_words}

    @app.post("/decisions")
    def save_decisions() -> dict[str, Any]:
        body = DecisionRequest.model_validate_json(request.data)
        with lock_snapshot() as snapshot:
            decisions = {
                comment_id: Decision(
                    OVERRIDE_BY_VERDICT[body.verdict],
                    body.note.strip() or None,
                    snapshot.sample.compute_weight(comment) if body.is_sample else None,
                )
                for comment_id, comment in snapshot.store.find_comments(body.text_hashes).items()
                if hash_text(comment["text"]) == body.text_hashes[comment_id]
            }
            skipped_ids = sorted(body.text_hashes.keys() - decisions.keys())
            return {"decided_at": snapshot.store.enqueue(decisions), "skipped_ids": skipped_ids}

    @app.post("/undo")
    def undo_decisions() -> dict[str, Any]:
        body = UndoRequest.model_validate_json(request.data)
        with lock_snapshot() as snapshot:
            snapshot.store.undo(body.decided_at.isoformat())
        return {}

    @app.post("/apply")
    def apply_decisions() -> dict[str, bool]:
        with lock_snapshot() as snapshot:
            try:
                return {"is_applied": apply_queue_locally(snapshot.store)}
            except OutputBusyError:
                return {"is_applied": False}

    return app


class _SilentRequestHandler(WSGIRequestHandler):
    def log(self, *arguments: Any) -> None:
        """A request's URL may hold an id or a title."""


def create_server(app: Flask, port: int) -> BaseWSGIServer:
    """Listen on the loopback address. With `port` 0, the system chooses one."""
    try:
        # Werkzeug would exit the process if it failed to bind.
        with socket.create_server((LOOPBACK_ADDRESS, port)) as listener:
            return make_server(
                LOOPBACK_ADDRESS, port, app, threaded=True, request_handler=_SilentRequestHandler, fd=listener.fileno()
            )
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on port {port} ({error.args[-1]}); choose another --port") from error
