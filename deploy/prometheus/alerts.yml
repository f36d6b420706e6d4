# Add this file to `rule_files`. The rules assume no job name, and a scrape at least every two minutes.
groups:
  - name: hookwire
    rules:
      # A series with a `cause` is born at 1, which increase() cannot see. So there are three cases: it grew; a recent
      # scrape of its broker lacked it; or Prometheus was not scraping that broker ten minutes ago.
      - alert: HookwireGuardFailing
        expr: |
          hookwire_failures_total{role="veto", mode="enforce"} and (
            increase(hookwire_failures_total[10m]) > 0
            or count_over_time(hookwire_failures_total[10m])
              < on (job, instance) group_left count_over_time(hookwire_ready[10m])
            or hookwire_failures_total unless on (job, instance) last_over_time(hookwire_ready[5m] offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.profile }}/{{ $labels.plugin }} failed to judge {{ $labels.hook }}: {{ $labels.cause }}"
          description: Those calls were blocked, unless it fails open. `hookwire status` says more.

      # The same three cases.
      - alert: HookwireFailingOpen
        expr: |
          hookwire_fail_open_total{mode="enforce"} and (
            increase(hookwire_fail_open_total[10m]) > 0
            or count_over_time(hookwire_fail_open_total[10m])
              < on (job, instance) group_left count_over_time(hookwire_ready[10m])
            or hookwire_fail_open_total unless on (job, instance) last_over_time(hookwire_ready[5m] offset 10m)
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.hook }} went on without {{ $labels.profile }}/{{ $labels.plugin }}: {{ $labels.cause }}"
          description: The broker's log names each such call, under `failed_open`.

      - alert: HookwireEventsDropped
        expr: increase(hookwire_dropped_events_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.profile }}/{{ $labels.plugin }} has lost events"
          description: The gaps that it got in their place give the reason.

      # Only a notice, because every `hermes -z` causes one.
      - alert: HookwireEventsMayBeLost
        expr: increase(hookwire_uncounted_gaps_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.profile }}/{{ $labels.plugin }} got a gap of unknown size"
          description: A gateway or the broker ended abruptly.

      # The timestamp is absent until a profile's first event, also after a restart. So this starts from the profiles
      # that have been there for a day, and takes away those that were heard from.
      - alert: HookwireProfileSilent
        expr: |
          group by (job, instance, profile) (
            hookwire_plugin_up and last_over_time(hookwire_plugin_up[1h] offset 1d)
          )
          unless on (job, instance, profile)
            time() - max_over_time(hookwire_profile_last_event_timestamp_seconds[1d]) < 24 * 60 * 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.profile }} has sent no event for a day"
          description: It is idle, or it runs without the bridge and so unguarded. Run `hookwire doctor`.

      - alert: HookwirePluginUnwell
        expr: hookwire_plugin_up == 0 or hookwire_plugin_degraded == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.profile }}/{{ $labels.plugin }} is down or degraded"
          description: "`hookwire status` gives the reason."

      - alert: HookwireBrokerDown
        expr: up == 0 and on (job, instance) last_over_time(hookwire_ready[1w])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The broker at {{ $labels.instance }} does not answer
          description: While it is away, tools with a guard are blocked.
