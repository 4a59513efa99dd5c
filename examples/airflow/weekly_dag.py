"""An Airflow 3 DAG: each Monday, refit from last week's model, check for drift, and publish.

Put both files of this folder in the DAGs folder, and name the data's folder in DASKMIX_FOLDER.
On drift, ``publish`` fails and the old model stays. A run with ``accept_drift`` publishes anyway.
"""

import os
from datetime import UTC, datetime, timedelta

import weekly_steps as steps
from airflow.sdk import dag, task


@dag(
    schedule="0 3 * * MON",
    start_date=datetime(2024, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    params={"accept_drift": False},
)
def daskmix_weekly():
    @task
    def last_week(dag_run=None):
        """The Monday of the last whole week. A run by hand may have no logical date."""
        day = (dag_run.logical_date or dag_run.run_after).date()
        return str(day - timedelta(days=7 + day.weekday()))

    @task
    def refit(week):
        steps.refit(os.environ["DASKMIX_FOLDER"], week)

    @task
    def check_drift(week):
        return steps.check_drift(os.environ["DASKMIX_FOLDER"], week)

    @task
    def publish(week, drifted, params=None):
        steps.publish(os.environ["DASKMIX_FOLDER"], week, drifted, params["accept_drift"])

    week = last_week()
    refit(week) >> publish(week, check_drift(week))


daskmix_weekly()
