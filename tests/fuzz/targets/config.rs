//! A fleet.conf means the same however it is saved, and an accepted one is usable.

#![no_main]

use fleetd::config::{Config, ConfigError, Loaded, Sources};

fn parse(file: &[u8], password: &str) -> Result<Loaded, ConfigError> {
    Config::parse(Sources {
        path: "fleet.conf".as_ref(),
        file,
        environment: &[],
        password_credential: Some(password.as_bytes()),
    })
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parsed = parse(bytes, "one");
    let other = parse(bytes, "another");
    assert_eq!(
        format!("{parsed:?}"),
        format!("{other:?}"),
        "the password shows"
    );
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains('\r')
    {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(parse(windows.as_bytes(), "one"), parsed, "BOM and CRLF");
    }
    match parsed {
        Err(error) => assert!(error.to_string().starts_with("fleet.conf"), "{error}"),
        Ok(Loaded { config, .. }) => {
            assert!(config.token_limit > 0 && config.agent_ttl.as_secs() >= 2);
            // The agent adds these to its clock.
            let _ = std::time::Instant::now() + config.agent_ttl + config.fence_grace;
        }
    }
});
