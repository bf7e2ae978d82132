//! What `history` says has changed.

use super::*;

#[test]
fn each_version_says_what_changed_and_nothing_of_a_files_contents() {
    let rig = new_rig();
    let version = |number, nice: u32, key: &str| {
        let mut unit = service(number, "File=key\n");
        let nice = json!({"nice.conf": format!("[Service]\nNice={nice}\n")});
        unit["extras"] =
            json!({"instanceDropIns": {"1": nice}, "dropIns": nice, "files": {"key": key}});
        apply(&rig, json!({"web@.service": unit}));
    };
    version(1, 1, "c3dvcmRmaXNo");
    version(1, 2, "c3dvcmRmaXNo");
    version(2, 2, "aGVycmluZw==");
    version(1, 1, "c3dvcmRmaXNo");

    let history = rig.ask("GET /history/web@.service?diff=true", "");
    assert!(!history.body.contains("c3dvcmRmaXNo"));
    let versions = history.ok()["versions"].take();
    let drop_ins = ["nice.conf", "web@1.service.d/nice.conf"];
    assert_eq!(
        versions[2]["changed"],
        json!(drop_ins.map(|it| json!({"part": "drop-in", "name": it})))
    );
    assert_eq!(
        versions[1]["changed"],
        json!([{"part": "text"}, {"part": "file", "name": "key"}])
    );
    assert_eq!(versions[2]["texts"][0]["after"], "[Service]\nNice=2\n");
    assert_eq!(versions[0]["sameAs"], 1);

    let read = |query| {
        let request = request(&format!("GET /history/web@.service{query}"), "", "");
        exchange(rig.connect("readonly"), &request).unwrap()
    };
    assert!(!read("").body.contains("Nice"));
    read("?diff=true").fails(403, "needs the role operate");
}
