/* The kernel maps a program in blocks of 64 KiB, so code that never runs takes memory if it lies
 * among code that does. This keeps together what a machine may have no use for. The patterns match
 * the mangled names of functions. The first that matches counts, and one that matches nothing does
 * no harm. */
SECTIONS {
  .text.optional : {
    /* The compiler merges equal functions under any one of their names, so these say little. */
    *(.text.*drop_in_place* .text.*raw_vec* .text.*$rustls..crypto..*)
    *(.text.*PartialEq$GT$2eq* .text.*9is_global* .text.*EtcdSettings*7default*)
    *(.text.*content..VariantRefDeserializer*)
    *(.text.*serde..private..de..content*)
    *(.text.*_R*4core3fmt* .text.*_R*4core3str* .text.*_R*4core5slice* .text.*_R*5alloc3vec*)

    /* Every agent runs these few, which the patterns further down would scatter. */
    *(.text.*3api7reasons4list* .text.*3api8machines4list* .text.*3api7running6hidden*)
    *(.text.*3api7running8statuses* .text.*3api7running10by_machine* .text.*State$GT$5falls17h*)
    *(.text.*zbus..error..Error*Clone* .text.*zbus..error..Error*From$LT$std..io* .text.*reason..Step*visit_str*)

    /* The store of a single machine. */
    *(.text.*redb* .text.*store8embedded* .text.*store..embedded*)

    /* The commands of a cluster of its own, and issuing certificates. */
    *(.text.*fleetd5setup* .text.*fleetd..setup..* .text.*lexopt* .text.*humantime*)
    *(.text.*rcgen* .text.*yasna* .text._ZN4time* .text.*$time..* .text._ZN3pem* .text.*$pem..*)
    *(.text.*fleetd7cluster5admit* .text.*fleetd..cluster..admit* .text.*cluster4wire* .text.*cluster..wire*)
    *(.text.*cluster9admission* .text.*cluster6remove* .text.*health11own_cluster*)
    /* What its agents run. */
    *(.text.*fleetd7cluster* .text.*fleetd..cluster..* .text.*planner7cluster* .text.*model7cluster* .text.*model..cluster..*)
    *(.text._ZN3hex* .text.*$hex..* .text.*fleetd4http7cluster*)

    /* TLS. */
    *(.text.*rustls* .text.*webpki* .text._ZN4ring* .text.*$ring..* .text.*ring_core* .text.*x509_cert*)
    *(.text.*fleetd4http3tls* .text.*fleetd4http11certificate* .text.*4ring4aead*)
    *libring-*(.text .text.*)

    /* Tokens, credentials and the limits of a role. */
    *(.text.*fleetd3api6tokens* .text.*fleetd3api11credentials* .text.*fleetd3api11own_cluster*)
    *(.text.*fleetd4http10credential* .text.*fleetd..http..credential* .text.*planner6access*)
    *(.text.*model6access* .text.*model..access..* .text.*6change6rights* .text.*fleet_tls*)

    /* Backtraces, and the commands that run as processes of their own. */
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*backtrace_rs* .text.*miniz_oxide*)
    *(.text.*fleetd5fence7enforce* .text.*fleetd5fence4hold* .text.*fleetd3ask*)

    /* Deployments, maintenance, backups and diagnosis. */
    *(.text.*planner6deploy* .text.*planner..deploy..* .text.*fleetd3api6deploy* .text.*protocol7go_back*)
    *(.text.*4pass7rollout* .text.*4pass6survey* .text.*5place6budget* .text.*fleetd3api8rollouts*)
    *(.text.*5place9rebalance* .text.*5place8forecast* .text.*fleetd3api8maintain*)
    *(.text.*6reboot* .text.*..reboot..* .text.*6quorum*)
    *(.text.*fleetd3api6follow* .text.*verdict5moves* .text.*model..moves..* .text.*model5moves*)
    *(.text.*fleet*6backup* .text.*fleet*..backup..* .text.*change6import*)
    *(.text.*planner6health* .text.*fleetd3api6health* .text.*protocol7records* .text.*model..reason..*)
    *(.text.*7command6deploy* .text.*5state10going_back* .text.*5state9condition*update_condition*)
    *(.text.*4pass7updates*begin_updates* .text.*5state5moves*4book* .text.*Cluster13set_rebalance*)
    *(.text.*fleetd3api8machines* .text.*fleetd3api7reasons* .text.*fleetd3api6events*)
    *(.text.*Cluster11set_rollout* .text.*Cluster11set_parting* .text.*deploy..Rollout* .text.*deploy..Copy*)
    *(.text.*Pass$GT$15take_up_booking* .text.*Pass$GT$8displace* .text.*lets_dependents_go_first*)
    *(.text.*Api12store_health* .text.*fleetd3api7explain* .text.*Systemd$GT$7history*)
    *(.text.*fleetd3api7trigger* .text.*fleetd3api3ask* .text.*fleetd3api7running* .text.*fleetd3api7watched*)
    *(.text.*model..trigger..* .text.*model..logs..* .text.*model..run..* .text.*prometheus_client*encod*)

    /* What only a restarted agent reads back. */
    *(.text.*Deserialize*entry..Entry* .text.*generator5entry8drop_ins* .text.*generator8snapshot6decode*)
    *(.text.*Deserialize*observed..Ledger* .text.*Deserialize*observed..Run$*)

    /* Rules that a unit may not have, and input that is seldom sent. */
    *(.text.*model4glob4Glob* .text.*model5rules6values* .text.*model9resources8Resource5parse*)
    *(.text.*model9resources8Resource4show* .text.*model5rules8metadata7compare* .text.*model6mounts*)
    *(.text.*4node11credentials5write* .text.*ValidContent9with_keys* .text.*Inspection8found_in*)
    *(.text.*3api6decode8metadata* .text.*3api6decode8machines* .text.*9transport3tcp*)
    *(.text.*peek_invalid_type* .text.*parse_exponent* .text.*parse_decimal* .text.*4dtoa*)
    *(.text.*as_variant..deserialize* .text.*wire..dict..Dict* .text.*wire..structure..Structure*)
    *(.text.*wire12into_variant* .text.*zbus..fdo..error* .text.*match_rule..MatchRule* .text.*serde_json5value3ser*)
    *(.text.*Inspection4text* .text.*Content11untied_file* .text.*Wiring12installed_in* .text.*Deserialize*content..Content$*)

    /* Ports, checks, forwarding and order across machines. */
    *(.text.*model5rules7serving* .text.*model4once* .text.*model..once..* .text.*fleet_helper*)
    *(.text.*8converge7helpers6expand* .text.*8converge4once3end* .text.*fleetd3api9endpoints*)
    *(.text.*5lists5Watch5apply* .text.*5state13prerequisites*)

    /* Updates, removals, failures and what they print. */
    *(.text.*8converge5leave* .text.*8converge6finish4wait* .text.*8converge8in_place*)
    *(.text.*fleetd7systemd4jobs4stop* .text.*fleetd7systemd7failure* .text.*8template7running*)
    *(.text.*Systemd$GT$10dependents* .text.*Systemd$GT$5defer* .text.*Systemd$GT$6resume*)
    *(.text.*13has_in_memory* .text.*13exclusions_by* .text.*Mirror9set_aside* .text.*Reason6advice*)
    *(.text.*4jobs13by_dependency* .text.*5state5falls* .text.*4pass5falls*charge_budget*)
    *(.text.*zbus10connection5names*watch_name* .text.*RuleStream4open* .text.*18queue_remove_match*)
    *(.text.*6anyhow* .text.*zbus..error..Error* .text.*_R*5btree*6os_str* .text.*6base64* .text.*3der6*)
    *(.text.*Pass$GT$10await_turn* .text.*Pass$GT$7set_out* .text.*State$GT$8set_hold* .text.*4jobs8group_of*)
    *(.text.*fmt..Debug$GT$3fmt* .text.*de..Expected$GT$3fmt* .text.*flt2dec* .text.*_R*3sys7process*)
    *(.text.*Systemd$GT$11turned_away* .text.*Systemd$GT$7refresh* .text.*6finish8handlers* .text.*Links5graph*)
    *(.text.*reserve_room* .text.*stopping_with* .text.*with_sidekicks* .text.*assert_failed*)
    *(.text.*serde_json5error* .text.*5state9condition* .text.*4pass10departures* .text.*_R*3std7process*)
    *(.text.*de7Visitor*visit_* .text.*4mpmc4zero*)

    /* Sorting what is far out of order. Each type that is collected into a map has its own copy. */
    *(.text.*4sort*9quicksort* .text.*4sort6shared5pivot* .text.*4sort6stable5merge*)
    *(.text.*9smallsort*sort?_stable* .text.*9smallsort*small_sort* .text.*9smallsort*_merge* .text.*4sort8unstable*)

    /* Rebalancing a map after a removal, which few maps need. Again each type has its own copy. */
    *(.text.*8do_merge* .text.*merge_tracking_child_edge* .text.*bulk_steal_*)

    /* The store of a cluster. */
    *(.text.*store4etcd* .text.*store..etcd* .text.*etcd_client* .text.*tonic* .text.*prost*)
    *(.text._ZN2h2* .text.*$h2..* .text.*hyper*2h2* .text.*hyper*6client* .text.*hyper*..client*)
    *(.text.*map_err..MapErr*poll_frame* .text.*hyper..proto..h2* .text.*fleetd5agent10keep_lease*)
    *(.text.*protocol5batch6finish* .text.*protocol5batch5Stage* .text.*fleetd7systemd9relations*)
    *(.text.*4mpmc5array* .text.*dec2flt* .text.*core3net6parser* .text.*fleetd5fence4term4Term4read*)
    *(.text._ZN5tower* .text.*$tower..*)
  }
} INSERT AFTER .text;
