# See docs/tasks/monitoring.md. `without (instance, pod)` gives one alert where several sidecars see one fault.
groups:
  - name: headgate-sidecar
    rules:
      - alert: HeadgateDown
        expr: up{job="headgate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "headgate at {{ $labels.instance }} does not answer, so its producers wait"
      - alert: HeadgateMissing
        expr: absent(up{job="headgate"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus finds no headgate to scrape
      - alert: HeadgateNotReady
        expr: headgate_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "headgate at {{ $labels.instance }} is not ready; /readyz gives the reason"
      - alert: HeadgateRefusingBatches
        expr: sum without (code) (rate(headgate_refused_batches_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "headgate at {{ $labels.instance }} keeps refusing batches; its log or the producer's gives the reason"
      - alert: HeadgateMemoryFull
        # The most that a pool has had free stands for its size.
        expr: max_over_time(headgate_memory_free_bytes[5m]) < 0.1 * max_over_time(headgate_memory_free_bytes[1d])
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} at {{ $labels.instance }} stays full; look for a slow broker, or raise --memory-budget"
      - alert: HeadgateSequenceReset
        expr: increase(headgate_sequence_resets_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A broker disputed the sequence numbers of {{ $labels.instance }}, and may have lost acknowledged records"
      - alert: HeadgateSidecarsDisagree
        expr: max without (instance, pod) (headgate_sidecar_differences) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sidecars have different policies or settings, so replay refuses; run `headgate doctor`"
      - alert: HeadgateMessagesUndelivered
        expr: max without (instance, pod) (headgate_undelivered_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "Destination {{ $labels.destination }} has not taken a message for {{ $value | humanizeDuration }}; the sidecars' logs give the cause"
      - alert: HeadgateDeadLettersUncounted
        expr: time() - max without (instance, pod) (headgate_dead_letters_counted_timestamp_seconds) > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: No sidecar has counted the dead letters for 6 hours, so the alert on those that wait is blind

  - name: headgate-topics
    rules:
      - alert: HeadgateTableHeld
        expr: max without (instance, pod) (headgate_held_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: "A schema change of {{ $labels.topic }} has waited for {{ $value | humanizeDuration }}; run `headgate changes list`"
      - alert: HeadgateAdaptingForLong
        expr: max without (instance, pod) (headgate_adapting_seconds) > 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.topic }} have been adapted to an old schema for {{ $value | humanizeDuration }}; run `headgate changes list`"
      - alert: HeadgateDeadLetters
        # A series appears with its first count, which increase() does not see.
        expr: |
          sum without (instance, pod, verdict) (
            increase(headgate_records_total{verdict="dead-lettered"}[15m]) > 0
            or headgate_records_total{verdict="dead-lettered"} unless last_over_time(headgate_records_total[1h] offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.topic }} were refused as {{ $labels.rule }}; run `headgate dead-letters list`"
      - alert: HeadgateDeadLettersWaiting
        expr: max without (instance, pod) (headgate_waiting_dead_letters_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "Dead letters of {{ $labels.topic }} have waited for {{ $value | humanizeDuration }}; replay or discard them"
      - alert: HeadgateProducerBlocked
        expr: sum without (instance, pod, verdict) (rate(headgate_records_total{verdict="blocked"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The policy of {{ $labels.topic }} blocks its producer for {{ $labels.rule }}; approve the change, or edit the policy"
      - alert: HeadgateDamagedRecords
        expr: |
          sum without (instance, pod) (
            increase(headgate_damaged_records_total[15m]) > 0
            or headgate_damaged_records_total unless last_over_time(headgate_damaged_records_total[1h] offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "A large record of {{ $labels.topic }} could not be put together for a consumer ({{ $labels.cause }})"
      - alert: HeadgateConsumerHeld
        expr: sum without (instance, pod) (rate(headgate_held_fetches_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Consumers of {{ $labels.topic }} wait at a large record; check --store and --memory-budget"

  - name: headgate-source
    rules:
      # The least, since a sidecar whose connector has moved to another worker keeps its last figure.
      - alert: HeadgateHeartbeatStale
        expr: min without (instance, pod) (headgate_heartbeat_age_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: "No heartbeat on {{ $labels.topic }} for {{ $value | humanizeDuration }}; run `headgate doctor`"
      - alert: HeadgateSourceLag
        expr: min without (instance, pod) (headgate_source_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Events reach {{ $labels.topic }} {{ $value | humanizeDuration }} after their commit"
      - alert: HeadgateSlotRetainsWal
        expr: max without (instance, pod) (headgate_slot_retained_bytes) > 5 * 1024 ^ 3
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Slot {{ $labels.slot }} keeps {{ $value | humanize1024 }}B of WAL on the database's disk"
      - alert: HeadgateSlotInactive
        expr: max without (instance, pod) (headgate_slot_active) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nothing reads slot {{ $labels.slot }}; restart its connector, or drop it"
      - alert: HeadgateSlotLost
        expr: max without (instance, pod) (headgate_slot_lost) == 1
        labels: {severity: critical}
        annotations:
          summary: "PostgreSQL has removed WAL that slot {{ $labels.slot }} needs; its connector needs a new slot and a snapshot"
      - alert: HeadgatePostgresUnreachable
        expr: headgate_postgres_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "headgate at {{ $labels.instance }} cannot query PostgreSQL, so the alerts on slots are blind"

  # Remove this group if you do not run `headgate verify` on a schedule.
  - name: headgate-verify
    rules:
      - alert: HeadgateTopicDiffers
        expr: max without (instance, pod, outcome) (headgate_verify_outcome{outcome="different"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }} differs from its table or its replica; `headgate verify` lists the keys"
      - alert: HeadgateVerifyIncomplete
        expr: max without (instance, pod, outcome) (headgate_verify_outcome{outcome="incomplete"})
        labels: {severity: warning}
        annotations:
          summary: "Part of {{ $labels.topic }} could not be compared with its table; `headgate verify` names that part"
      # A run that cannot start records nothing, so only its absence shows.
      - alert: HeadgateNotProvedEqual
        expr: time() - max without (instance, pod) (headgate_verify_equal_timestamp_seconds) > 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} has not been proved equal to its table in the last day; read the log of the last verify"
      - alert: HeadgateNeverVerified
        expr: |
          max without (instance, pod) (headgate_ready)
          unless max without (instance, pod, topic) (headgate_verify_timestamp_seconds)
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: No topic has ever been verified; check that the schedule for `headgate verify` exists, and that its runs start
