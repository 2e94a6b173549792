# For `promtool test rules`. Samples are a minute apart. Each check lists all the alerts that fire then.
rule_files: [alerts.yml]
tests:
  - name: a sidecar stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x9 0x50}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 11m, exp_samples: []}
      - {expr: *firing, eval_time: 13m, exp_samples: [{labels: '{alertname="HeadgateDown"}', value: 1}]}
  - name: no sidecar is found
    interval: 1m
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="HeadgateMissing"}', value: 1}]}
  - name: a short spell of unreadiness passes, and a long one does not
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_ready{job="headgate", instance="a"}', values: 1 0 1x7 0x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 13m, exp_samples: [{labels: '{alertname="HeadgateNotReady"}', value: 1}]}
  - name: a change of leader passes, and lasting refusals do not
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_refused_batches_total{job="headgate", instance="a", code="6"}', values: 0 3x18 3+5x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 12m, exp_samples: []}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="HeadgateRefusingBatches"}', value: 1}]}
  - name: a pool stays full
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_memory_free_bytes{job="headgate", instance="a", pool="requests"}', values: 1000x9 0 0 1000 5x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="HeadgateMemoryFull"}', value: 1}]}
  - name: a broker disputes a sequence
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_sequence_resets_total{job="headgate", instance="a"}', values: 0x9 1x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="HeadgateSequenceReset"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: []}
  - name: a rollout passes, and sidecars that go on differing do not
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_sidecar_differences{job="headgate", instance="a"}', values: 1x9 0x9 2x40}
      - {series: 'headgate_sidecar_differences{job="headgate", instance="b"}', values: 1x9 0x9 2x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 37m, exp_samples: [{labels: '{alertname="HeadgateSidecarsDisagree"}', value: 1}]}
  - name: two sidecars see one held table
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_held_seconds{job="headgate", instance="a", topic="t"}', values: 0+60x60}
      - {series: 'headgate_held_seconds{job="headgate", instance="b", topic="t"}', values: 0+60x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="HeadgateTableHeld"}', value: 1}]}
  - name: a change is decided, and its letters wait until they are replayed
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x90}
      - {series: 'headgate_held_seconds{job="headgate", instance="a", topic="t"}', values: 0+60x3 stale}
      - {series: 'headgate_waiting_dead_letters_age_seconds{job="headgate", instance="a", topic="t"}', values: 0+60x70 stale}
      - {series: 'headgate_waiting_dead_letters_age_seconds{job="headgate", instance="b", topic="t"}', values: 0+60x70 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m, exp_samples: []}
      - {expr: *firing, eval_time: 62m, exp_samples: [{labels: '{alertname="HeadgateDeadLettersWaiting"}', value: 1}]}
      - {expr: *firing, eval_time: 73m, exp_samples: []}
  - name: one sidecar that counts the dead letters is enough
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x430}
      - {series: 'headgate_dead_letters_counted_timestamp_seconds{job="headgate", instance="a"}', values: 0x430}
      - {series: 'headgate_dead_letters_counted_timestamp_seconds{job="headgate", instance="b"}', values: 0+60x60 3600x370}
    promql_expr_test:
      - {expr: *firing, eval_time: 410m, exp_samples: []}
      - {expr: *firing, eval_time: 425m, exp_samples: [{labels: '{alertname="HeadgateDeadLettersUncounted"}', value: 1}]}
  - name: a destination stays down
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_undelivered_seconds{job="headgate", instance="a", destination="ops"}', values: 0+60x60}
      - {series: 'headgate_undelivered_seconds{job="headgate", instance="b", destination="ops"}', values: 0+60x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 17m, exp_samples: [{labels: '{alertname="HeadgateMessagesUndelivered"}', value: 1}]}
  - name: a table has been adapting for a week
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_adapting_seconds{job="headgate", instance="a", topic="t"}', values: 604200+60x60}
      - {series: 'headgate_adapting_seconds{job="headgate", instance="b", topic="t"}', values: 604200+60x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 12m, exp_samples: [{labels: '{alertname="HeadgateAdaptingForLong"}', value: 1}]}
  - name: a topic's very first dead letter counts, and so does a later one
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_records_total{job="headgate", instance="a", topic="t", verdict="dead-lettered", rule="malformed"}', values: _x10 1x29 2x20}
      - {series: 'headgate_records_total{job="headgate", instance="a", topic="t", verdict="observed", rule="malformed"}', values: 0+9x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="HeadgateDeadLetters"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 41m, exp_samples: [{labels: '{alertname="HeadgateDeadLetters"}', value: 1}]}
      - {expr: *firing, eval_time: 59m, exp_samples: []}
  - name: a gap in scraping is not a dead letter
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_records_total{job="headgate", instance="a", topic="t", verdict="dead-lettered", rule="malformed"}', values: 1x19 _x10 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 42m, exp_samples: []}
  - name: a policy blocks a producer
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_records_total{job="headgate", instance="a", topic="t", verdict="blocked", rule="field-removed"}', values: 0x9 1+9x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="HeadgateProducerBlocked"}', value: 1}]}
  - name: a first damaged record counts, and so does a later one
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_damaged_records_total{job="headgate", instance="a", topic="t", cause="missing"}', values: _x10 1x29 2x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="HeadgateDamagedRecords"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 41m, exp_samples: [{labels: '{alertname="HeadgateDamagedRecords"}', value: 1}]}
  - name: a consumer waits at a record
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_held_fetches_total{job="headgate", instance="a", topic="t"}', values: 0+9x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 13m, exp_samples: [{labels: '{alertname="HeadgateConsumerHeld"}', value: 1}]}
  - name: a connector moves to another worker, and later stops
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_heartbeat_age_seconds{job="headgate", instance="a", topic="h"}', values: 0+60x60}
      - {series: 'headgate_heartbeat_age_seconds{job="headgate", instance="b", topic="h"}', values: 5x19 5+60x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="HeadgateHeartbeatStale"}', value: 1}]}
  - name: events come late
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_source_lag_seconds{job="headgate", instance="a", topic="t"}', values: 1x9 900x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 21m, exp_samples: [{labels: '{alertname="HeadgateSourceLag"}', value: 1}]}
  - name: a slot grows by a gigabyte a minute
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_slot_retained_bytes{job="headgate", instance="a", slot="s"}', values: 0+1000000000x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 17m, exp_samples: [{labels: '{alertname="HeadgateSlotRetainsWal"}', value: 1}]}
  - name: nothing reads a slot
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_slot_active{job="headgate", instance="a", slot="s"}', values: 1x9 0x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 21m, exp_samples: [{labels: '{alertname="HeadgateSlotInactive"}', value: 1}]}
  - name: a slot is lost
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_slot_lost{job="headgate", instance="a", slot="s"}', values: 0x9 1x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="HeadgateSlotLost"}', value: 1}]}
  - name: the database is out of reach
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_postgres_up{job="headgate", instance="a"}', values: 1x9 0x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 12m, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: [{labels: '{alertname="HeadgatePostgresUnreachable"}', value: 1}]}
  - name: two sidecars see a topic differ, then be partly compared, then be equal
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x60}
      - {series: 'headgate_verify_outcome{job="headgate", instance="a", topic="t", outcome="equal"}', values: 1x9 stale _x19 1x30}
      - {series: 'headgate_verify_outcome{job="headgate", instance="a", topic="t", outcome="different"}', values: _x10 1x9 stale}
      - {series: 'headgate_verify_outcome{job="headgate", instance="b", topic="t", outcome="different"}', values: _x10 1x9 stale}
      - {series: 'headgate_verify_outcome{job="headgate", instance="a", topic="t", outcome="incomplete"}', values: _x20 1x9 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="HeadgateTopicDiffers"}', value: 1}]}
      - {expr: *firing, eval_time: 21m, exp_samples: [{labels: '{alertname="HeadgateVerifyIncomplete"}', value: 1}]}
      - {expr: *firing, eval_time: 31m, exp_samples: []}
  - name: verify stops running after an equal run in the sixth hour, and runs again a day later
    interval: 5m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x400}
      - {series: 'headgate_ready{job="headgate", instance="a"}', values: 1x400}
      - {series: 'headgate_verify_timestamp_seconds{job="headgate", instance="a", topic="t"}', values: _x72 21600x299 111600x30}
      - {series: 'headgate_verify_equal_timestamp_seconds{job="headgate", instance="a", topic="t"}', values: _x72 21600x299 111600x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 29h50m, exp_samples: []}
      - {expr: *firing, eval_time: 30h10m, exp_samples: [{labels: '{alertname="HeadgateNotProvedEqual"}', value: 1}]}
      - {expr: *firing, eval_time: 31h10m, exp_samples: []}
  - name: verify never manages to run
    interval: 5m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 1x400}
      - {series: 'headgate_ready{job="headgate", instance="a"}', values: 1x400}
      - {series: 'headgate_ready{job="headgate", instance="b"}', values: 1x400}
    promql_expr_test:
      - {expr: *firing, eval_time: 23h50m, exp_samples: []}
      - {expr: *firing, eval_time: 24h10m, exp_samples: [{labels: '{alertname="HeadgateNeverVerified"}', value: 1}]}
