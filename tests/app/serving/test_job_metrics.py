from datetime import timedelta

from prometheus_client import CollectorRegistry
from sqlalchemy import delete, select, update

from geoshot.app.projects import holds
from geoshot.app.serving.job_metrics import JobMetrics
from geoshot.app.store.tables import JobRow, ProjectRow, now


def test_a_job_counts_in_the_queue_and_then_once_in_the_times(store):
    (registry := CollectorRegistry()).register(JobMetrics(store))

    def value(name, **labels):
        return registry.get_sample_value(f"geoshot_{name}", labels)

    def execute(statement):
        with store.database.write() as session:
            session.execute(statement)

    with store.database.read() as session:
        project_id = session.scalar(select(ProjectRow.id))
    holds.start_job(store, project_id, release=False)
    assert (value("jobs", status="queued"), value("jobs", status="running"), value("workers")) == (1, 0, 0)
    assert value("oldest_job_seconds") > 0
    end = now()
    execute(update(JobRow).values(status="failed", started_at=end - timedelta(seconds=7), finished_at=end))
    assert [value("job_seconds_sum", status="failed") for _ in range(2)] == [7, 7]
    assert (value("jobs", status="queued"), value("oldest_job_seconds")) == (0, 0)
    execute(delete(JobRow))
    assert value("job_seconds_count", status="failed") == 1
