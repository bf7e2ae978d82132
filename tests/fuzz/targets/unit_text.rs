//! A unit that is accepted keeps its hash however it is saved, stored or sent.

#![no_main]

use fleet_model::{Rules, UnitFile};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parsed = UnitFile::parse(bytes);
    if bytes.is_ascii() && !bytes.contains(&b'\r') {
        let windows = String::from_utf8_lossy(bytes).replace('\n', "\r\n");
        let windows = UnitFile::parse(format!("\u{feff}{windows}").as_bytes());
        assert_eq!(windows.as_ref().ok(), parsed.as_ref().ok(), "BOM and CRLF");
    }
    let Ok(file) = parsed else { return };
    let text = file.text();
    let again = UnitFile::parse(text.as_str().as_bytes());
    assert_eq!(again.ok().as_ref(), Some(&file), "as `cat` prints it");
    assert_eq!(text.file(), file, "as the store has it");
    let sent = UnitFile::from_options(file.options().to_vec());
    assert_eq!(sent.ok().as_ref(), Some(&file), "as the API carries it");

    let name = "web@1.service".parse().unwrap();
    if Rules::validate(&name, &file).is_ok() {
        Rules::of(&name, &file);
    }
});
