//! `--var` and `--vars`.

use super::sleeper;
use fleet_lab::{Lab, scenarios};

scenarios![variables_make_one_directory_staging_and_production];

fn variables_make_one_directory_staging_and_production(lab: &Lab) {
    let a = lab.host("a");
    let rules = "[X-Fleet]\nInstances={{COUNT}}\nConfig=web-{{ENV}}.conf\nReadySec=0";
    a.put("shop/web-{{ENV}}@.service", sleeper(rules));
    a.put(
        "shop/web-{{ENV}}@.service.d/own.conf",
        "[Unit]\nDescription={{ENV}} {{.Name}} {{{{ENV}}}}\n",
    );
    a.put("shop/web-{{ENV}}.conf", "site={{ENV}}.example\n");
    a.put(
        "prod.env",
        "\u{feff}# Live\r\nexport ENV=\"prod\"\r\nCOUNT=9\r\n",
    );

    for command in ["lint", "apply"] {
        a.fails(format!("fleetctl {command} --var ENV=stage shop"))
            .says("shop/web-{{ENV}}@.service:4: the variable COUNT is not set");
    }
    let stage = "--var ENV=stage --var COUNT=1 shop";
    a.run(format!("fleetctl lint --strict {stage}"));
    a.run(format!("fleetctl apply --strict --name stage {stage}"));
    a.run("fleetctl apply --prune --name prod --var COUNT=2 --vars prod.env shop");

    let running = ["web-prod@1", "web-prod@2", "web-stage@1"].map(|it| format!("{it}.service"));
    assert_eq!(a.active_units("web-*"), running);
    assert_eq!(
        a.property("web-stage@1.service", "Description"),
        "stage {{.Name}} {{ENV}}"
    );
    let pid = a.property("web-prod@2.service", "MainPID");
    let settings =
        format!("xargs -0a /proc/{pid}/environ sh -c 'env \"$@\" printenv FLEET_CONFIG' -");
    let folder = a.out(settings);
    assert_eq!(
        a.read(&format!("{folder}/web-prod.conf")),
        "site=prod.example\n"
    );
    let again = format!("fleetctl apply --prune --name stage {stage}");
    assert_eq!(a.out(again), "Nothing to change");
}
