//! The value of `--expires`.

use std::time::SystemTime;

/// Seconds from now.
pub fn parse(text: &str) -> Result<u64, String> {
    seconds_from(SystemTime::now(), text)
}

fn seconds_from(now: SystemTime, text: &str) -> Result<u64, String> {
    let date = humantime::parse_rfc3339_weak(text)
        .or_else(|_| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")));
    let life = match (date, humantime::parse_duration(text)) {
        (Ok(date), _) => date.duration_since(now).unwrap_or_default(),
        (_, Ok(life)) => life,
        _ => {
            return Err(
                "expected a time such as 30min, 12h or 90d, or a date in UTC such as 2030-01-31"
                    .into(),
            );
        }
    };
    match life.as_secs() {
        0 => Err("it must be at least a second from now".into()),
        seconds => Ok(seconds),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_time_is_a_span_or_a_date_to_come() {
        let now = humantime::parse_rfc3339("2030-01-01T00:00:00Z").unwrap();
        let seconds = |text| super::seconds_from(now, text).ok();
        assert_eq!(seconds("90d"), Some(90 * 86_400));
        assert_eq!(seconds("1h 30m"), Some(5400));
        assert_eq!(seconds("2030-01-02"), Some(86_400));
        assert_eq!(seconds("2030-01-01T00:01:00Z"), Some(60));
        for bad in ["", "7", "0s", "-1h", "soon", "2029-12-31", "é"] {
            assert_eq!(seconds(bad), None, "{bad}");
        }
    }
}
