use super::*;
use crate::schema::tests::keeps;
use serde_json::Value;
use std::fs;

fn open(dir: &tempfile::TempDir, text: &str) -> io::Result<Memory> {
    let path = dir.path().join("membership");
    fs::write(&path, text).unwrap();
    Memory::open(path, &"a1".repeat(16).parse().unwrap())
}

#[test]
fn format_1_opens_whole() {
    let sample = include_str!("format-1.json");
    let memory = open(&tempfile::tempdir().unwrap(), sample).unwrap();
    let read = serde_json::to_value(&memory.now).unwrap();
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
