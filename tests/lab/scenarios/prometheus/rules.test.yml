# For `promtool test rules`. Each test compares all the alerts that fire, so it also shows that no
# other does. A series has a sample each minute.
rule_files: [fleet-node.rules.yml]
evaluation_interval: 1m

tests:
  - name: a unit fails, and others are only stopped, at work or passing through a rollout
    interval: 1m
    input_series:
      - &up {series: 'up{job="fleet", instance="a"}', values: 1x200}
      - &leads {series: 'fleet_leader{job="fleet", instance="a"}', values: 1x200}
      - {series: 'fleet_unit_ready{unit="bad"}', values: 1x4 0x20}
      - {series: 'fleet_unit_readiness{unit="bad", readiness="unhealthy"}', values: _x5 1x20}
      - {series: 'fleet_unit_ready{unit="off"}', values: 0x25}
      - {series: 'fleet_unit_readiness{unit="off", readiness="stopped"}', values: 1x25}
      - {series: 'fleet_unit_ready{unit="job"}', values: 0x25}
      - {series: 'fleet_unit_readiness{unit="job", readiness="starting"}', values: 1x25}
      - {series: 'fleet_job_running{unit="job"}', values: 1x25}
      - {series: 'fleet_unit_ready{unit="rolls"}', values: 1x9 0x5 1x10}
      - {series: 'fleet_rollout_state{rollout="site", state="rolling"}', values: 1x25}
      - {series: 'fleet_health_problems{kind="starting"}', values: 1x25}
      - {series: 'fleet_unit_pending{unit="moves"}', values: _x4 1x5 stale}
      - {series: 'fleet_unit_pending{unit="big"}', values: _x5 1x20}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, unit) (ALERTS{alertstate="firing"})', eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="FleetUnitNotReady", unit="bad"}', value: 1}
          - {labels: '{alertname="FleetUnitPending", unit="big"}', value: 1}

  - name: an agent without the store is one alert, and one more for each unit that it finds unhealthy
    interval: 1m
    input_series:
      - *up
      - *leads
      - {series: 'fleet_agent_joined{instance="a"}', values: 1x15}
      - {series: 'fleet_unit_ready{instance="a", unit="hidden"}', values: 0x15}
      - {series: 'fleet_unit_readiness{instance="a", unit="hidden", readiness="unknown"}', values: 1x15}
      - {series: 'fleet_agent_joined{instance="b"}', values: 0x15}
      - {series: 'fleet_unit_ready{instance="b", unit="runs"}', values: 0x15}
      - {series: 'fleet_unit_readiness{instance="b", unit="runs", readiness="unknown"}', values: 1x15}
      - {series: 'fleet_unit_ready{instance="b", unit="bad"}', values: 0x15}
      - {series: 'fleet_unit_readiness{instance="b", unit="bad", readiness="unhealthy"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="FleetAgentDown"}', value: 1}
          - {labels: '{alertname="FleetUnitNotReady", unit="bad"}', value: 1}
          - {labels: '{alertname="FleetUnitNotReady", unit="hidden"}', value: 1}

  - name: a crash loop is no poller, no old count that was reset, and no unit that is gone
    interval: 1m
    input_series:
      - *up
      - *leads
      - {series: 'fleet_unit_restarts_total{unit="loops"}', values: 0+1x9}
      - {series: 'fleet_unit_readiness{unit="loops", readiness="unhealthy"}', values: _ 1 stale}
      - {series: 'fleet_unit_ready{unit="loops"}', values: 1x9}
      - {series: 'fleet_unit_restarts_total{unit="polls"}', values: 0+6x9}
      - {series: 'fleet_unit_ready{unit="polls"}', values: 1x9}
      - {series: 'fleet_unit_restarts_total{unit="reset"}', values: 90x4 0 1x3}
      - {series: 'fleet_unit_readiness{unit="reset", readiness="unhealthy"}', values: _x6 1 stale}
      - {series: 'fleet_unit_ready{unit="reset"}', values: 1x9}
      - {series: 'fleet_unit_restarts_total{unit="gone"}', values: 0+9x5 stale}
      - {series: 'fleet_unit_readiness{unit="gone", readiness="unhealthy"}', values: 1x5 stale}
      - {series: 'fleet_unit_ready{unit="gone"}', values: 0x5 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: [{labels: '{alertname="FleetUnitCrashLoop", unit="loops"}', value: 1}]

  - name: a service hangs every five minutes; others are rolled out often, failed once, or are jobs
    interval: 1m
    input_series:
      - *up
      - *leads
      - {series: 'fleet_unit_ready{unit="hangs"}', values: &dips 1x4 0 1x4 0 1x4 0 1x4 0 1x4 0 1x4 0 1x4 0 1x4}
      - series: 'fleet_unit_readiness{unit="hangs", readiness="unhealthy"}'
        values: &spells _x5 1 stale _x4 1 stale _x4 1 stale _x4 1 stale _x4 1 stale _x4 1 stale _x4 1 stale
      - {series: 'fleet_unit_restarts_total{unit="hangs"}', values: 0x46}
      - {series: 'fleet_unit_ready{unit="rolls"}', values: *dips}
      - {series: 'fleet_unit_readiness{unit="rolls", readiness="unhealthy"}', values: _x35 1 stale}
      - {series: 'fleet_unit_ready{unit="job"}', values: *dips}
      - {series: 'fleet_unit_readiness{unit="job", readiness="unhealthy"}', values: *spells}
      - {series: 'fleet_job_running{unit="job"}', values: 0x46}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m}
      - expr: *firing
        eval_time: 45m
        exp_samples: [{labels: '{alertname="FleetUnitFlapping", unit="hangs"}', value: 1}]

  - name: a stop hangs, while a long rollout stops one copy after another, and a move waits for a job
    interval: 1m
    input_series:
      - *up
      - *leads
      - {series: 'fleet_health_problems{kind="stopping"}', values: 3x20}
      - {series: 'fleet_unit_readiness{unit="hangs", readiness="leaving"}', values: 1x20}
      - {series: 'fleet_unit_readiness{unit="first", readiness="leaving"}', values: 1x9 stale}
      - {series: 'fleet_unit_readiness{unit="second", readiness="leaving"}', values: _x10 1x10}
      - {series: 'fleet_unit_readiness{unit="job", readiness="leaving"}', values: 1x20}
      - {series: 'fleet_job_running{unit="job"}', values: 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="FleetUnitStopHangs", unit="hangs"}', value: 1}]

  - name: of drained machines, one dies with pinned units, one is off and empty, and two reboot in turn
    interval: 1m
    input_series:
      - *up
      - *leads
      - {series: 'fleet_health_problems{kind="absent"}', values: 2x40}
      - {series: 'fleet_machine_present{machine="dead", machine_id="1"}', values: 0x40}
      - {series: 'fleet_machine_drained{machine="dead", machine_id="1"}', values: 1x40}
      - {series: 'fleet_machine_units{machine="dead", machine_id="1"}', values: 1x40}
      - {series: 'fleet_machine_present{machine="off", machine_id="2"}', values: 0x40}
      - {series: 'fleet_machine_drained{machine="off", machine_id="2"}', values: 1x40}
      - {series: 'fleet_machine_units{machine="off", machine_id="2"}', values: 0x40}
      - {series: 'fleet_machine_present{machine="first", machine_id="3"}', values: 0x19 1x20}
      - {series: 'fleet_machine_drained{machine="first", machine_id="3"}', values: 1x40}
      - {series: 'fleet_machine_units{machine="first", machine_id="3"}', values: 1x40}
      - {series: 'fleet_machine_present{machine="second", machine_id="4"}', values: 1x19 0x20}
      - {series: 'fleet_machine_drained{machine="second", machine_id="4"}', values: 0x19 1x20}
      - {series: 'fleet_machine_units{machine="second", machine_id="4"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname, machine) (count_over_time(ALERTS{alertstate="firing"}[40m]))
        eval_time: 40m
        exp_samples: [{labels: '{alertname="FleetUnitsStranded", machine="dead"}', value: 1}]

  - name: a rollout is blocked for three minutes, and a large cluster shows that for two more
    interval: 1m
    input_series:
      - *up
      - *leads
      - {series: 'fleet_rollout_state{rollout="site", state="blocked"}', values: 1x4 stale}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[10m])', eval_time: 10m}

  - name: jobs
    interval: 1m
    input_series:
      - *up
      - *leads
      - {series: 'fleet_job_last_trigger_timestamp_seconds{unit="good"}', values: 100x70}
      - {series: 'fleet_job_last_success_timestamp_seconds{unit="good"}', values: 5x29 1800x40}
      - {series: 'fleet_unit_ready{unit="good"}', values: 1x70}
      - {series: 'fleet_job_last_trigger_timestamp_seconds{unit="always-running"}', values: 1+60x70}
      - {series: 'fleet_job_last_success_timestamp_seconds{unit="always-running"}', values: 0+60x70}
      - {series: 'fleet_unit_ready{unit="always-running"}', values: 1x70}
      - {series: 'fleet_job_last_trigger_timestamp_seconds{unit="moved"}', values: 100x9 stale}
      - {series: 'fleet_unit_ready{unit="moved"}', values: 1x9 stale}
      - {series: 'fleet_job_last_trigger_timestamp_seconds{unit="never"}', values: 0+60x70}
      - {series: 'fleet_unit_ready{unit="never"}', values: 1x70}
      - {series: 'fleet_job_last_trigger_timestamp_seconds{unit="rebooted"}', values: 100x9 stale}
      - {series: 'fleet_job_last_success_timestamp_seconds{unit="rebooted"}', values: 5x70}
      - {series: 'fleet_unit_ready{unit="rebooted"}', values: 1x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="FleetJobOverdue", unit="never"}', value: 1}
          - {labels: '{alertname="FleetJobOverdue", unit="rebooted"}', value: 1}

  - name: the leader changes at minute 7, which ends no alert and raises none
    interval: 1m
    input_series:
      - *up
      - {series: 'up{job="fleet", instance="b"}', values: 1x20}
      - {series: 'fleet_leader{job="fleet", instance="a"}', values: 1x6 0x13}
      - {series: 'fleet_leader{job="fleet", instance="b"}', values: 0x7 1x12}
      - {series: 'fleet_machine_present{instance="a", machine="c", machine_id="3"}', values: 0x6 stale}
      - {series: 'fleet_machine_present{instance="b", machine="c", machine_id="3"}', values: _x8 0x12}
      - {series: 'fleet_machine_present{instance="a", machine="d", machine_id="4"}', values: 0x6 stale}
      - {series: 'fleet_machine_drained{instance="a", machine="d", machine_id="4"}', values: 1x6 stale}
      - {series: 'fleet_machine_present{instance="b", machine="e", machine_id="5"}', values: _x8 1 0 0 1x9}
      - {series: 'fleet_rollout_state{instance="a", rollout="site", state="failed"}', values: 1x6 stale}
      - {series: 'fleet_rollout_state{instance="b", rollout="site", state="failed"}', values: _x8 1x12}
    promql_expr_test:
      - expr: count by (alertname, machine) (count_over_time(ALERTS{alertstate="firing"}[20m]))
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FleetMachineAbsent", machine="c"}', value: 1}
          - {labels: '{alertname="FleetRolloutFailed"}', value: 1}
      - expr: sum(count_over_time(ALERTS{alertstate="firing"}[20m]))
        eval_time: 20m
        exp_samples: [{labels: '{}', value: 32}]

  - name: each cluster needs its own leader, and one of an earlier release will do
    interval: 1m
    input_series:
      - {series: 'up{job="fleet", cluster="well"}', values: 1x10}
      - {series: 'fleet_leader{job="fleet", cluster="well"}', values: 1x10}
      - {series: 'up{job="fleet", cluster="earlier"}', values: 1x10}
      - {series: 'fleet_engine_leader_start_time{job="fleet", cluster="earlier"}', values: 7x10}
      - {series: 'up{job="fleet", cluster="no-store"}', values: 1x10}
      - {series: 'fleet_leader{job="fleet", cluster="no-store"}', values: 0x10}
      - {series: 'fleet_agent_joined{job="fleet", cluster="no-store"}', values: 0x10}
      - {series: 'fleet_engine_leader_start_time{job="fleet", cluster="no-store"}', values: 7x10}
      - {series: 'up{job="fleet", cluster="dark"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="FleetNoLeader", cluster="no-store"}', value: 1}
          - {labels: '{alertname="FleetAgentDown", cluster="no-store"}', value: 1}
          - {labels: '{alertname="FleetNoLeader", cluster="dark"}', value: 1}
          - {labels: '{alertname="FleetAgentDown", cluster="dark"}', value: 1}

  - name: no agent is known
    interval: 1m
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: [{labels: '{alertname="FleetNoLeader"}', value: 1}]

  - name: certificates with ten days left of ninety and of twenty, and with twenty left of a year
    interval: 1m
    input_series:
      - *up
      - *leads
      - {series: 'fleet_certificate_start_timestamp_seconds{certificate="api"}', values: -6912000x5}
      - {series: 'fleet_certificate_expiry_timestamp_seconds{certificate="api"}', values: 864300x5}
      - {series: 'fleet_certificate_start_timestamp_seconds{certificate="short"}', values: -864000x5}
      - {series: 'fleet_certificate_expiry_timestamp_seconds{certificate="short"}', values: 864000x5}
      - {series: 'fleet_certificate_start_timestamp_seconds{certificate="long"}', values: -29808000x5}
      - {series: 'fleet_certificate_expiry_timestamp_seconds{certificate="long"}', values: 1728000x5}
    alert_rule_test:
      - alertname: FleetCertificateExpiring
        eval_time: 5m
        exp_alerts:
          - exp_labels: {certificate: api, severity: warning}
            exp_annotations: {summary: The api certificate has 10d 0h 0m 0s left}

  - name: stores, and the other problems
    interval: 1m
    input_series:
      - *up
      - *leads
      - {series: 'fleet_store_size_bytes{cluster="roomy"}', values: 1.5e9x20}
      - {series: 'fleet_store_full{cluster="roomy"}', values: 0x20}
      - {series: 'fleet_store_disk_free_bytes{cluster="roomy"}', values: 1e9x20}
      - {series: 'fleet_store_size_bytes{cluster="large"}', values: 1.8e9x20}
      - {series: 'fleet_store_full{cluster="full"}', values: 1x20}
      - {series: 'fleet_store_disk_free_bytes{cluster="disk"}', values: 5e7x20}
      - {series: 'fleet_health_problems{cluster="held", kind="hold"}', values: 1x20}
      - {series: 'fleet_health_problems{cluster="rebooting", kind="unfit"}', values: 1x5 0 1x5 0 1x6}
      - {series: 'fleet_health_problems{cluster="failed", kind="failed"}', values: 1x20}
      - {series: 'fleet_health_problems{cluster="stopped", kind="stopped"}', values: 1x20}
      - {series: 'fleet_health_problems{cluster="unknown", kind="unknown"}', values: 1x20}
      - {series: 'fleet_scrape_success{cluster="slow", source="systemd"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FleetStoreFilling", cluster="large"}', value: 1}
          - {labels: '{alertname="FleetStoreFilling", cluster="full"}', value: 1}
          - {labels: '{alertname="FleetStoreFilling", cluster="disk"}', value: 1}
          - {labels: '{alertname="FleetProblem", cluster="held"}', value: 1}
          - {labels: '{alertname="FleetProblem", cluster="failed"}', value: 1}
          - {labels: '{alertname="FleetProblem", cluster="stopped"}', value: 1}
          - {labels: '{alertname="FleetProblem", cluster="unknown"}', value: 1}
          - {labels: '{alertname="FleetScrapeIncomplete", cluster="slow"}', value: 1}
