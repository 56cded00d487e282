format_version: 1
datasets:
  served-clicks:
    source: s3://shardmill/raw/clicks/{date}
    destination: s3://shardmill/datasets/clicks
    schedule: "0 2 29 2 *"
    timezone: Europe/Berlin
    lag_days: 1
    arrival: {marker: _SUCCESS, quiet: 0s, retries: 3, retry_delay: 10m}
    publish: {kind: criteo, max_rejected: 1%, clip_dense: true, silence: notes, workers: 2}
    retention: {keep: 2, grace: 7d}
  served-photos:
    source: s3://shardmill/raw/photos/{date}
    destination: s3://shardmill/datasets/photos
    arrival: {quiet: 0s}
    publish:
      layout: shared
      resize: 12
      validate: decode
      label_column: label
      split: {test: holdout}
      allow_shrink: true
      fail_on: [no_duplicate_images]
    retention: {keep: 1}
