//! A unit that is accepted keeps its hash however it is saved, stored or sent.

#![no_main]

use fleet_model::{Rules, UnitFile, ValidContent, WayIn};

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
    let Ok(valid) = ValidContent::text(&name, &file) else {
        return;
    };
    Rules::of(&name, &file);
    let imported = ValidContent::new(&name, valid.content().clone(), WayIn::Import);
    let imported = imported.map(ValidContent::into_content);
    assert_eq!(
        imported.as_ref(),
        Ok(valid.content()),
        "as an export has it"
    );
});
