use super::*;
use crate::schema::tests::keeps;
use serde_json::Value;
use std::fs;

fn open(dir: &tempfile::TempDir, text: &str) -> io::Result<Remembered> {
    let path = dir.path().join("membership");
    fs::write(&path, text).unwrap();
    load(&path)
}

#[test]
fn format_1_opens_whole() {
    let sample = include_str!("format-1.json");
    let memory = open(&tempfile::tempdir().unwrap(), sample).unwrap();
    let read = serde_json::to_value(&memory).unwrap();
    let sample: Value = serde_json::from_str(sample).unwrap();
    assert!(keeps(&read, &sample), "{read}");
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let (dir, newer) = (tempfile::tempdir().unwrap(), r#"{"format":2,"receipt":[]}"#);
    let error = open(&dir, newer).err().unwrap().to_string();
    assert!(error.contains("membership has the newer format 2"));
    let after = fs::read_to_string(dir.path().join("membership"));
    assert_eq!(after.unwrap(), newer);
}

#[test]
fn a_field_of_a_newer_release_is_kept() {
    let dir = tempfile::tempdir().unwrap();
    let memory = open(&dir, r#"{"format":1,"receipt":7,"seat":2}"#).unwrap();
    let path = dir.path().join("membership");
    save(&path, &memory).unwrap();
    let after = fs::read_to_string(path).unwrap();
    assert!(
        after.contains(r#""seat":2"#) && after.matches("receipt").count() == 1,
        "{after}"
    );
}
