"""The `newsim review` command."""

import logging
from argparse import Namespace

from newsim.analysis.review.server import create_app, create_server
from newsim.config.settings import Settings

logger = logging.getLogger(__name__)


def serve_review_page(settings: Settings, options: Namespace) -> None:
    app = create_app(settings.apply_sample_defaults().output, settings.input.timezone, options.language)
    server = create_server(app, options.port)
    logger.info(f"the review page is at http://{server.host}:{server.port}/ until you press Ctrl+C")
    server.serve_forever()
