//! Links among unit files, escapes in names, and instances that come without a text.

use super::sleeper;
use fleet_lab::{Lab, scenarios, wait_until};

scenarios![
    #[main]
    a_link_in_a_directory_is_an_alias_or_a_mask,
    a_link_takes_the_place_of_a_second_copy,
    a_link_on_the_command_line_stands_for_its_unit,
    an_escaped_name_works_in_rules_and_commands,
    the_api_makes_an_instance_from_its_template,
];

fn a_link_in_a_directory_is_an_alias_or_a_mask(lab: &Lab) {
    let a = lab.host("a");
    let tied = "[Unit]\nRequires=sql.service\n[X-Fleet]\nMachineOf=sql.service";
    a.put("app/db.service", sleeper(""));
    a.put("app/user.service", sleeper(tied));
    a.put("app/web@.service", sleeper("[X-Fleet]\nInstances=3"));
    a.put("app/off.service", sleeper(""));
    a.put("app/service.d/all.conf", "[Service]\nNice=5\n");
    a.put("app/sql.service.d/own.conf", "[Service]\nUMask=0077\n");
    a.run(
        "cd app; ln -s db.service sql.service; ln -s web@.service www@.service; \
         ln -s web@.service web@blue.service; ln -s /dev/null web@3.service; \
         mkdir web@2.service.d; ln -s /dev/null web@2.service.d/all.conf",
    );

    a.run("fleetctl lint --strict app; fleetctl apply --strict app");
    assert_eq!(a.property("sql.service", "Id"), "db.service");
    assert_eq!(a.property("db.service", "UMask"), "0077");
    assert_eq!(a.property("www@1.service", "Id"), "web@1.service");
    assert!(a.is_active("user.service"));
    let running = ["web@1.service", "web@2.service", "web@blue.service"];
    assert_eq!(a.active_units("web@*"), running);
    assert_eq!(running.map(|it| a.property(it, "Nice")), ["5", "0", "5"]);
    assert_eq!(a.out("fleetctl apply app"), "Nothing to change");

    a.run("ln -sf /dev/null app/off.service; fleetctl apply --prune app")
        .says("off.service is masked");
    assert!(!a.is_loaded("off.service"));
    a.run("fleetctl health");
}

fn a_link_takes_the_place_of_a_second_copy(lab: &Lab) {
    let a = lab.host("a");
    a.put("app/db.service", sleeper("[X-Fleet]\nReadySec=0"));
    a.run("cp app/db.service app/sql.service; fleetctl apply app");

    a.run("ln -sf db.service app/sql.service; fleetctl apply app")
        .says("the cluster has a unit of that name");
    assert_eq!(a.property("sql.service", "Id"), "sql.service");
    a.run("fleetctl apply --prune app");
    a.wait_property("sql.service", "Id", "db.service");
    assert_eq!(a.out("pgrep -cx sleep"), "1");
}

fn a_link_on_the_command_line_stands_for_its_unit(lab: &Lab) {
    let a = lab.host("a");
    a.put("db.service", format!(".include /etc/db\n{}", sleeper("")));
    a.put("web@.service", sleeper(""));
    a.run(
        "ln -s db.service sql.service; ln -s web@.service web@1.service; \
         ln -s web@.service www@.service; ln -s /dev/null web@3.service",
    );

    a.run("fleetctl start sql db web@1 www@2")
        .says("db.service:1: this line is dropped");
    assert!(a.is_active("db.service") && !a.is_loaded("sql.service"));
    a.fails("fleetctl start web@3").says("masked");
    assert_eq!(a.active_units("w*@*"), ["web@1.service", "web@2.service"]);

    a.run("fleetctl destroy sql").says("alias of db.service");
    assert!(a.is_active("db.service"));
    a.run("fleetctl stop sql");
    assert!(!a.is_active("db.service"));
}

fn an_escaped_name_works_in_rules_and_commands(lab: &Lab) {
    let a = lab.host("a");
    let with = |rule: &str| sleeper(&format!("ExecStartPre=/bin/echo in %I\n[X-Fleet]\n{rule}"));
    a.put("app/main@.service", with(""));
    a.put("app/side@.service", with("MachineOf=m*@%i.service"));
    a.put("app/spare@.service", with("Conflicts=main@%i.service"));
    a.run(r"fleetctl apply app; fleetctl start 'main@eu\x2dwest' 'side@eu\x2dwest'");
    assert!(a.is_active(r"side@eu\x2dwest.service"));
    // The first apply adopts the instances that were started by hand.
    let run = a.invocation_id(r"main@eu\x2dwest.service");
    a.run("fleetctl apply app");
    assert_eq!(a.out("fleetctl apply app"), "Nothing to change");
    assert_eq!(a.invocation_id(r"main@eu\x2dwest.service"), run);

    a.fails(r"fleetctl start 'spare@eu\x2dwest'")
        .says("Conflicts");
    assert!(!a.is_active(r"spare@eu\x2dwest.service"));
    a.wait_for(r"fleetctl journal 'main@eu\x2dwest' | grep 'in eu-west'");
    a.wait_for("fleetctl journal main@ | grep 'in eu-west'");
    a.run(r"fleetctl status 'main@eu\x2dwest'")
        .says("active (running)");
    a.run(r"fleetctl events 'main@eu\x2dwest'")
        .says(r"main@eu\x2dwest");
    a.run(r"fleetctl explain 'spare@eu\x2dwest'")
        .says("Conflicts");

    a.run(r"fleetctl destroy 'main@eu\x2dwest'");
    wait_until("the spare takes over", || {
        a.is_active(r"spare@eu\x2dwest.service")
    });
}

fn the_api_makes_an_instance_from_its_template(lab: &Lab) {
    let a = lab.host("a");
    a.put("app/job@.service", sleeper(""));
    a.put("app/job@.service.d/nice.conf", "[Service]\nNice=4\n");
    a.run("fleetctl apply app");
    let curl = "curl -fsS --unix-socket /run/fleet.sock -H 'Content-Type: application/json'";

    a.run(format!(
        r#"{curl} -X PUT http://a/fleet/v1/units/job@1.service -d '{{"desiredState": "launched"}}'
           {curl} http://a/fleet/v1/batch -d '{{"changes": [{{"name": "job@2.service", "verb": "start"}}]}}'"#
    ));
    for unit in ["job@1.service", "job@2.service"] {
        a.wait_active(unit);
        assert_eq!(a.property(unit, "Nice"), "4");
    }
}
