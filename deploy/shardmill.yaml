# For `shardmill serve deploy/shardmill.yaml`. docs/reference/config.md describes every key.
# Credentials come from the environment, never from this file.
format_version: 1

alerts:
  # notify: slack-webhook/data-team # A notification block on the Prefect server.
  late_after: 2h

datasets:
  clicks:
    source: s3://shardmill/raw/clicks/{date}
    destination: s3://shardmill/datasets/clicks
    schedule: "0 2 * * *"
    timezone: Europe/Berlin
    lag_days: 1 # The run at 02:00 publishes the day before.
    arrival:
      marker: _SUCCESS
      retries: 24
      retry_delay: 10m
    publish:
      max_rejected: 0.01%
      # dask: tcp://scheduler:8786
    retention:
      keep: 14
      grace: 7d

  photos:
    source: s3://shardmill/raw/photos/{date:%Y/%m/%d}
    destination: s3://shardmill/datasets/photos
    schedule: "30 3 * * *"
    lag_days: 1
    publish:
      layout: shared # A new day copies none of the earlier days' images.
      resize: 256
    retention:
      keep: 7
