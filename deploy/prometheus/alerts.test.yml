# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a guard's failures are seen, the first one too, and then forgotten
    interval: 1m
    input_series:
      - {series: 'hookwire_ready{instance="a"}', values: 1x70}
      - series: &timeouts >-
          hookwire_failures_total{instance="a", profile="work", plugin="rules", hook="pre_tool_call", role="veto",
          mode="enforce", cause="timeout"}
        values: _x30 1x19 2x20
      - {series: 'hookwire_failures_total{instance="a", role="veto", mode="shadow"}', values: 1+1x70}
      - {series: 'hookwire_failures_total{instance="a", role="observe", mode="enforce"}', values: 1+1x70}
    alert_rule_test:
      - {alertname: HookwireGuardFailing, eval_time: 29m}
      - alertname: HookwireGuardFailing
        eval_time: 30m
        exp_alerts: &guard_failing
          - exp_labels:
              <<: &call {instance: a, profile: work, plugin: rules, hook: pre_tool_call, role: veto, mode: enforce}
              cause: timeout
              severity: warning
            exp_annotations:
              summary: "work/rules failed to judge pre_tool_call: timeout"
              description: Those calls were blocked, unless it fails open. `hookwire status` says more.
      - {alertname: HookwireGuardFailing, eval_time: 45m}
      - {alertname: HookwireGuardFailing, eval_time: 51m, exp_alerts: *guard_failing}
      - {alertname: HookwireGuardFailing, eval_time: 65m}

  - name: so is failing open
    interval: 1m
    input_series:
      - {series: 'hookwire_ready{instance="a"}', values: 1x70}
      - series: &skips >-
          hookwire_fail_open_total{instance="a", profile="work", plugin="rules", hook="pre_tool_call", role="veto",
          mode="enforce", cause="error"}
        values: _x30 1x19 2x20
      - {series: 'hookwire_fail_open_total{instance="a", mode="shadow"}', values: 1+1x70}
    alert_rule_test:
      - {alertname: HookwireFailingOpen, eval_time: 29m}
      - alertname: HookwireFailingOpen
        eval_time: 30m
        exp_alerts: &failing_open
          - exp_labels: {<<: *call, cause: error, severity: critical}
            exp_annotations:
              summary: "pre_tool_call went on without work/rules: error"
              description: The broker's log names each such call, under `failed_open`.
      - {alertname: HookwireFailingOpen, eval_time: 45m}
      - {alertname: HookwireFailingOpen, eval_time: 51m, exp_alerts: *failing_open}
      - {alertname: HookwireFailingOpen, eval_time: 65m}

  - name: a failure before the first scrape is seen, a missed scrape is none, and a restart hides none
    interval: 1m
    input_series:
      - {series: 'hookwire_ready{instance="a"}', values: 1x19 stale 1x30}
      - {series: *timeouts, values: &history 1x19 stale 1x18 stale _ 1x9}
      - {series: *skips, values: *history}
    alert_rule_test:
      - {alertname: HookwireGuardFailing, eval_time: 1m, exp_alerts: *guard_failing}
      - {alertname: HookwireFailingOpen, eval_time: 1m, exp_alerts: *failing_open}
      - {alertname: HookwireGuardFailing, eval_time: 22m}
      - {alertname: HookwireFailingOpen, eval_time: 22m}
      - {alertname: HookwireGuardFailing, eval_time: 30m}
      - {alertname: HookwireFailingOpen, eval_time: 30m}
      - {alertname: HookwireGuardFailing, eval_time: 41m}
      - {alertname: HookwireFailingOpen, eval_time: 41m}
      - {alertname: HookwireGuardFailing, eval_time: 42m, exp_alerts: *guard_failing}
      - {alertname: HookwireFailingOpen, eval_time: 42m, exp_alerts: *failing_open}

  - name: losses are seen when they grow, and not when a restart resets them
    interval: 1m
    input_series:
      - {series: 'hookwire_dropped_events_total{profile="work", plugin="audit"}', values: 0x9 7x19 0x10}
      - {series: 'hookwire_uncounted_gaps_total{profile="work", plugin="audit"}', values: 0x29 1x10}
    alert_rule_test:
      - {alertname: HookwireEventsDropped, eval_time: 9m}
      - alertname: HookwireEventsDropped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {profile: work, plugin: audit, severity: warning}
            exp_annotations:
              summary: work/audit has lost events
              description: The gaps that it got in their place give the reason.
      - {alertname: HookwireEventsDropped, eval_time: 31m}
      - {alertname: HookwireEventsMayBeLost, eval_time: 29m}
      - alertname: HookwireEventsMayBeLost
        eval_time: 31m
        exp_alerts:
          - exp_labels: {profile: work, plugin: audit, severity: info}
            exp_annotations:
              summary: work/audit got a gap of unknown size
              description: A gateway or the broker ended abruptly.

  - name: a profile is silent after a day, whether it stopped or never began
    interval: 5m
    input_series:
      - {series: 'hookwire_plugin_up{profile="busy"}', values: 1x320}
      - {series: 'hookwire_profile_last_event_timestamp_seconds{profile="busy"}', values: 0+300x320}
      - {series: 'hookwire_plugin_up{profile="stopped"}', values: 1x320}
      - {series: 'hookwire_profile_last_event_timestamp_seconds{profile="stopped"}', values: _x12 3600x308}
      # Its broker restarted after its last event, and forgot the time.
      - {series: 'hookwire_plugin_up{profile="forgotten"}', values: 1x320}
      - {series: 'hookwire_profile_last_event_timestamp_seconds{profile="forgotten"}', values: _x200 60000x5 stale}
      - {series: 'hookwire_plugin_up{profile="never"}', values: 1x320}
      - {series: 'hookwire_plugin_up{profile="new"}', values: _x200 1x120}
      - {series: 'hookwire_plugin_up{profile="removed"}', values: 1x200 stale}
    alert_rule_test:
      - {alertname: HookwireProfileSilent, eval_time: 23h}
      - alertname: HookwireProfileSilent
        eval_time: 26h
        exp_alerts:
          - exp_labels: {profile: stopped, severity: warning}
            exp_annotations:
              summary: stopped has sent no event for a day
              description: &idle It is idle, or it runs without the bridge and so unguarded. Run `hookwire doctor`.
          - exp_labels: {profile: never, severity: warning}
            exp_annotations: {summary: never has sent no event for a day, description: *idle}

  - name: a plugin is unwell after five minutes, and not for a restart
    interval: 1m
    input_series:
      - {series: 'hookwire_plugin_up{profile="work", plugin="rules"}', values: 1 0 1x7 0x9 1x20}
      - {series: 'hookwire_plugin_degraded{profile="work", plugin="rules"}', values: 0x29 1x10}
    alert_rule_test:
      - {alertname: HookwirePluginUnwell, eval_time: 1m}
      - alertname: HookwirePluginUnwell
        eval_time: 16m
        exp_alerts: &unwell
          - exp_labels: {profile: work, plugin: rules, severity: warning}
            exp_annotations:
              summary: work/rules is down or degraded
              description: "`hookwire status` gives the reason."
      - {alertname: HookwirePluginUnwell, eval_time: 25m}
      - {alertname: HookwirePluginUnwell, eval_time: 36m, exp_alerts: *unwell}

  - name: only a target that was a broker is a broker that is down
    interval: 1m
    input_series:
      - {series: 'up{instance="a"}', values: 1x4 0x60}
      - {series: 'hookwire_ready{instance="a"}', values: 1x4 stale}
      - {series: 'up{instance="database"}', values: 0x65}
    alert_rule_test:
      - {alertname: HookwireBrokerDown, eval_time: 6m}
      - alertname: HookwireBrokerDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: The broker at a does not answer
              description: While it is away, tools with a guard are blocked.
