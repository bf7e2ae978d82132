# Alerts for fleet-node. They expect the agents in a job named "fleet", scraped at least once a
# minute. To watch several clusters, give each one's targets a label "cluster".
#
# What the leader exports is taken over two minutes and without its instance, so that a change of
# leader neither ends an alert nor begins its wait anew.
groups:
  - name: fleet-node
    rules:
      # A job is starting for as long as it runs. An agent that starts without the store knows of no
      # copy whether it is ready, and FleetAgentDown says that once.
      - alert: FleetUnitNotReady
        expr: |
          fleet_unit_ready == 0
          unless ignoring (readiness) fleet_unit_readiness{readiness=~"stopped|leaving"}
          unless (fleet_job_running == 1 and ignoring (readiness) fleet_unit_readiness{readiness="starting"})
          unless ignoring (readiness) (
            fleet_unit_readiness{readiness="unknown"} and ignoring (unit, readiness) fleet_agent_joined == 0
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.unit }} is not ready; see `fleetctl explain`"

      - alert: FleetUnitPending
        expr: max by (cluster, unit) (max_over_time(fleet_unit_pending[2m]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.unit }} cannot be placed; see `fleetctl explain`"

      # Restart=always also follows runs that end well, and such a unit is never unhealthy.
      - alert: FleetUnitCrashLoop
        expr: |
          increase(fleet_unit_restarts_total[15m]) >= 5
          and ignoring (readiness) max_over_time(fleet_unit_readiness{readiness="unhealthy"}[15m])
          and fleet_unit_ready
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.unit }} keeps crashing; see `fleetctl logs`"

      # A restart by CheckRestart= is not counted, and each one begins FleetUnitNotReady's wait anew.
      # A rollout also takes a copy out, but does not find it unhealthy time and again.
      - alert: FleetUnitFlapping
        expr: |
          resets(fleet_unit_ready[45m]) >= 3
          and ignoring (readiness) max_over_time(fleet_unit_readiness{readiness="unhealthy"}[15m])
          and ignoring (readiness) max_over_time(fleet_unit_readiness{readiness="unhealthy"}[15m] offset 15m)
          and ignoring (readiness) max_over_time(fleet_unit_readiness{readiness="unhealthy"}[15m] offset 30m)
          and fleet_unit_ready
          unless increase(fleet_unit_restarts_total[15m]) >= 5
          unless fleet_job_running
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.unit }} keeps failing and recovering; see `fleetctl explain`"

      # By copy, since a long rollout always has some copy that is stopping.
      - alert: FleetUnitStopHangs
        expr: fleet_unit_readiness{readiness="leaving"} unless ignoring (readiness) fleet_job_running == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.unit }} does not stop; see `fleetctl explain`"

      # The day bridges a reboot, in which systemd forgets the trigger. The changes excuse a job
      # whose next run begins as soon as one has ended.
      - alert: FleetJobOverdue
        expr: |
          last_over_time(fleet_job_last_trigger_timestamp_seconds[1d])
          unless (
            last_over_time(fleet_job_last_success_timestamp_seconds[1d])
            >= last_over_time(fleet_job_last_trigger_timestamp_seconds[1d])
          )
          unless changes(fleet_job_last_success_timestamp_seconds[5m]) > 0
          and fleet_unit_ready
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.unit }} was due over an hour ago, and has not succeeded; see `fleetctl timers`"

      # A state of three minutes passes. It may be seen for four more: two in the range, and two for
      # which the leader of a large cluster reuses its reading.
      - alert: FleetRolloutFailed
        expr: max by (cluster, rollout, state) (max_over_time(fleet_rollout_state{state=~"failed|blocked"}[2m]))
        for: 7m
        labels:
          severity: warning
        annotations:
          summary: "The rollout of {{ $labels.rollout }} is in the state {{ $labels.state }}; see `fleetctl health`"

      - alert: FleetMachineAbsent
        expr: |
          max by (cluster, machine, machine_id) (max_over_time(fleet_machine_present[2m])) == 0
          unless on (cluster, machine_id) max_over_time(fleet_machine_drained[2m]) == 1
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "Machine {{ $labels.machine }} is absent; bring it back, or run `fleetctl forget-machine`"

      # The kind "absent" of health, by machine, since a rolling reboot has one away after another.
      # The wait is what `fleetctl reboot` allows for a boot.
      - alert: FleetUnitsStranded
        expr: |
          max by (cluster, machine, machine_id) (min_over_time(fleet_machine_units[2m])) > 0
          and on (cluster, machine_id) max by (cluster, machine_id) (max_over_time(fleet_machine_present[2m])) == 0
          and on (cluster, machine_id) max_over_time(fleet_machine_drained[2m]) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Machine {{ $labels.machine }} is drained and absent, and holds units that cannot move; see `fleetctl health`"

      # It also fires if no agent answers, or none is known. An agent of a release without
      # fleet_leader is taken to lead if it ever has.
      - alert: FleetNoLeader
        expr: |
          group by (cluster) (up{job="fleet"} or fleet_leader)
          unless on (cluster) (fleet_leader == 1 or (fleet_engine_leader_start_time > 0 unless fleet_leader))
          or absent(up{job="fleet"})
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "No agent is known to lead, so nothing is placed or fails over; see `fleetctl health`"

      - alert: FleetAgentDown
        expr: up{job="fleet"} == 0 or fleet_agent_joined == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent does not answer, or has lost the store; see `journalctl -u fleet` there"

      - alert: FleetScrapeIncomplete
        expr: fleet_scrape_success == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The agent gets no answer from {{ $labels.source }} in time, so some alerts cannot fire"

      # A short-lived certificate is always near its end, and is renewed before its last quarter.
      - alert: FleetCertificateExpiring
        expr: |
          fleet_certificate_expiry_timestamp_seconds - time() < clamp_max(
            (fleet_certificate_expiry_timestamp_seconds - fleet_certificate_start_timestamp_seconds) / 4,
            14 * 86400
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.certificate }} certificate has {{ $value | humanizeDuration }} left"

      # 2 ^ 31 bytes is etcd's default quota. The embedded store has only its disk for a limit.
      - alert: FleetStoreFilling
        expr: |
          max by (cluster) (max_over_time(fleet_store_size_bytes[2m])) > 0.8 * 2 ^ 31
          or max by (cluster) (max_over_time(fleet_store_full[2m])) == 1
          or fleet_store_disk_free_bytes < 100 * 2 ^ 20
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The store is full or nearly so, and a full one takes no changes; see `fleetctl health`"

      # The kinds that have no alert of their own, and the certificates of absent machines. "failed",
      # "stopped" and "unknown" also cover the units of agents that export none.
      - alert: FleetProblem
        expr: |
          max by (cluster, kind) (
            min_over_time(fleet_health_problems{kind=~"store|reboot|unreadable|hold|unfit|certificate|drain|boot|failed|stopped|unknown"}[2m])
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "`fleetctl health` reports a problem of the kind {{ $labels.kind }}"
