"""The worker that `geoshot serve` starts beside the API. Its settings come in environment variables."""

from geoshot.app.process.children import exit_with_parent
from geoshot.app.process.logs import set_up_logging
from geoshot.app.settings import Settings
from geoshot.app.worker.queue import run_worker

exit_with_parent()
settings = Settings()
set_up_logging(settings.log_format)
run_worker(settings)
