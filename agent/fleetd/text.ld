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

    /* The store of a single machine. */
    *(.text.*redb* .text.*store8embedded* .text.*store..embedded*)

    /* TLS. */
    *(.text.*rustls* .text.*webpki* .text._ZN4ring* .text.*$ring..* .text.*ring_core* .text.*x509_cert*)
    *(.text.*fleetd4http3tls* .text.*fleetd4http11certificate* .text.*4ring4aead*)
    *libring-*(.text .text.*)

    /* Backtraces, and the commands that run as processes of their own. */
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*backtrace_rs* .text.*miniz_oxide*)
    *(.text.*fleetd5setup* .text.*fleetd5fence7enforce* .text.*fleetd5fence4hold* .text.*fleetd3ask*)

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
    *(.text.*fleetd3api7trigger* .text.*fleetd3api3ask* .text.*fleetd3api7running* .text.*fleetd3api7watched*)
    *(.text.*model..trigger..* .text.*model..logs..* .text.*model..run..* .text.*prometheus_client*encod*)

    /* Updates, removals, failures and what they print. */
    *(.text.*8converge5leave* .text.*8converge6finish4wait* .text.*8converge8in_place*)
    *(.text.*fleetd7systemd4jobs4stop* .text.*fleetd7systemd7failure* .text.*8template7running*)
    *(.text.*Systemd$GT$10dependents* .text.*Systemd$GT$5defer* .text.*Systemd$GT$6resume*)
    *(.text.*13has_in_memory* .text.*13exclusions_by* .text.*Mirror9set_aside* .text.*Reason6advice*)
    *(.text.*4jobs13by_dependency* .text.*5state5falls* .text.*4pass5falls*charge_budget* .text.*8do_merge*)
    *(.text.*zbus10connection5names*watch_name* .text.*RuleStream4open* .text.*18queue_remove_match*)
    *(.text.*6anyhow* .text.*zbus..error..Error* .text.*_R*5btree*6os_str* .text.*6base64* .text.*3der6*)
    *(.text.*Pass$GT$10await_turn* .text.*Pass$GT$7set_out* .text.*State$GT$8set_hold* .text.*4jobs8group_of*)
    *(.text.*fmt..Debug$GT$3fmt* .text.*de..Expected$GT$3fmt* .text.*flt2dec* .text.*_R*3sys7process*)
    *(.text.*de7Visitor*visit_* .text.*4mpmc4zero*)

    /* Sorting what is far out of order. Each type that is collected into a map has its own copy. */
    *(.text.*4sort*9quicksort* .text.*4sort6shared5pivot* .text.*4sort6stable5merge*)
    *(.text.*9smallsort*sort?_stable* .text.*9smallsort*small_sort* .text.*9smallsort*_merge* .text.*4sort8unstable*)

    /* The store of a cluster. */
    *(.text.*store4etcd* .text.*store..etcd* .text.*etcd_client* .text.*tonic* .text.*prost*)
    *(.text._ZN2h2* .text.*$h2..* .text.*hyper*2h2* .text.*hyper*6client* .text.*hyper*..client*)
    *(.text._ZN5tower* .text.*$tower..*)
  }
} INSERT AFTER .text;
