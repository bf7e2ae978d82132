//! `Spread=`, `ReserveMemory=`, `ReserveCPU=` and `MoveAfterFailures=`, as they are written.

use fleet_model::{Resource, Rules, UnitText};

fn judge(name: &str, rules: &str) -> Result<Rules, String> {
    let (name, file) = (
        name.parse().unwrap(),
        UnitText::stored(format!("[X-Fleet]\n{rules}\n")).file(),
    );
    Rules::validate(&name, &file).map_err(|error| error.to_string())?;
    assert!(Rules::unknown_keys(&file).is_empty());
    Ok(Rules::of(&name, &file))
}

#[test]
fn amounts_are_read_and_shown_in_systemds_units() {
    use Resource::{Cpu, Memory};
    for (resource, text, amount, shown) in [
        (Memory, "1000", 1000, "1000"),
        (Memory, "100M", 100 << 20, "100M"),
        (Memory, "1.5G", 3 << 29, "1.5G"),
        (Memory, "1025K", 1025 << 10, "1.01M"),
        (Cpu, "10", 10_000, "10"),
        (Cpu, "0.0001", 1, "0.001"),
        (Cpu, "150%", 1500, "1.5"),
    ] {
        assert_eq!(resource.parse(text), Ok(amount), "{text}");
        assert_eq!(resource.show(amount), shown);
    }
}

#[test]
fn the_last_value_counts_and_an_empty_one_unsets() {
    let rules = "ReserveMemory=1G\nReserveMemory=%iM\nSpread=zone\nSpread=";
    assert!(judge("a@.service", rules).is_ok());
    let demands = judge("a@2.service", rules).unwrap().demands;
    assert_eq!((demands.reserve.memory, demands.spread), (2 << 20, None));
}

#[test]
fn a_bad_value_is_refused_with_the_fix() {
    for (rules, fix) in [
        ("ReserveMemory=1GB", "such as 512M"),
        ("ReserveMemory=512m", "such as 512M"),
        ("ReserveMemory=-1", "such as 512M"),
        ("ReserveMemory=.", "such as 512M"),
        ("ReserveMemory=50%", "such as 512M"),
        ("ReserveMemory=99999999999999999999T", "at most 1P"),
        ("ReserveCPU=500m", "such as 0.5"),
        ("ReserveCPU=1,5", "such as 0.5"),
        ("Spread=zone=a", "such as Spread=zone"),
        ("Spread=zone rack", "such as Spread=zone"),
        ("Spread=zone\nGlobal=true", "remove one"),
        ("MoveAfterFailures=0", "from 1 to 1000"),
        ("MoveAfterFailures=yes", "from 1 to 1000"),
        ("MoveAfterFailures=2\nMachineID=m1", "with MachineID="),
        ("MoveAfterFailures=2\nFailover=no", "with Failover=no"),
    ] {
        let error = judge("a@.service", rules).unwrap_err();
        assert!(error.contains(fix), "{rules}: {error}");
    }
    assert!(
        judge("a.service", "Spread=zone")
            .unwrap_err()
            .contains("web@.service")
    );
}
