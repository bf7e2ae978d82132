use super::*;
use crate::schema::tests::keeps;
use serde_json::Value;

fn put(root: &Path, directory: &str, name: &str, text: &str) -> PathBuf {
    let directory = under(root, directory);
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join(name), text).unwrap();
    directory.join(name)
}

#[test]
fn format_1_opens_whole() {
    for page in include_str!("format-1.jsonl").lines() {
        let root = tempfile::tempdir().unwrap();
        put(root.path(), LEDGER_DIR, "web.service", page);
        let (_, ledgers) = LedgerFiles::open(root.path()).unwrap();
        let read = serde_json::to_value(ledgers).unwrap();
        let page: Value = serde_json::from_str(page).unwrap();
        assert!(keeps(&read["web.service"], &page["ledger"]), "{page}");
    }
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let (root, newer) = (tempfile::tempdir().unwrap(), r#"{"format":2,"steps":[]}"#);
    let page = put(root.path(), LEDGER_DIR, "web.service", newer);
    let gate = put(root.path(), STOPPING_DIR, "web.service", "");
    let error = LedgerFiles::open(root.path()).err().unwrap().to_string();
    assert!(error.contains("web.service has the newer format 2"));
    assert_eq!(fs::read_to_string(page).unwrap(), newer);
    assert!(gate.exists());
}
