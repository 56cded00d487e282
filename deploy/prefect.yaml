# The flows on a work pool. From this folder, with PREFECT_API_URL set:
#
#   prefect worker start --pool shardmill --type process --limit 4
#
# The worker makes the pool, from its own template. Once it has, in another terminal:
#
#   prefect --no-prompt deploy --all
#   shardmill alerts clicks
#
# Add `--notify TYPE/NAME` to the last command to hear of failures: see docs/guides/alerts.md.
# The worker needs shardmill installed, and the AWS variables in its own environment.
name: shardmill

definitions:
  pool: &pool
    name: shardmill
    job_variables:
      env:
        PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"
  clicks: &clicks
    source: s3://shardmill/raw/clicks/{date}
    dataset: s3://shardmill/datasets/clicks
    marker: _SUCCESS
    max_rejected: 0.01%

# The code is the installed package, so there is nothing to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /

deployments:
  - name: clicks
    entrypoint: shardmill.flows.forms.nightly_flow
    work_pool: *pool
    schedules:
      - cron: "0 2 * * *"
        timezone: Europe/Berlin
    parameters:
      <<: *clicks
      timezone: Europe/Berlin # The schedule's, so that the day is the one that people there mean.
      lag_days: 1
      retries: 24
      retry_delay: 10m

  - name: clicks
    entrypoint: shardmill.flows.forms.backfill_flow
    work_pool: *pool
    parameters: *clicks

  - name: clicks
    entrypoint: shardmill.flows.forms.vacuum_flow
    work_pool: *pool
    schedules:
      - cron: "30 12 * * *"
        timezone: Europe/Berlin
    parameters:
      dataset: s3://shardmill/datasets/clicks
      keep: 14
      grace: 7d
